package client

import "errors"

// Problem is an error from the broker, in the form of RFC 9457.
type Problem struct {
	Title      string   `json:"title"`
	Status     int      `json:"status"`
	Detail     string   `json:"detail" doc:"What went wrong."`
	Code       Code     `json:"code" doc:"A stable name for the cause."`
	Retryable  bool     `json:"retryable" doc:"Whether the same request may succeed later with nobody's help."`
	Hint       string   `json:"hint,omitempty" doc:"What to do about it."`
	DecisionID string   `json:"decisionId,omitempty" doc:"The audit record of the refusal, where policy refused."`
	RetryAfter Duration `json:"retryAfter,omitempty" doc:"With the status 429, as in the header Retry-After."`
	RequestID  string   `json:"requestId,omitempty" doc:"By which the broker's log knows the request."`
	Field      string   `json:"field,omitempty" doc:"The first field of a resource that is at fault, such as limits.memory."`
}

func (p *Problem) Error() string { return p.Detail }

// Code names the cause of a [Problem], or the reason why something ended. A refusal by policy has the code of the rule
// that refused, so the constants in this package are not the only codes.
type Code string

// CodeOf returns the code of the [Problem] in err's chain, or "" if there is none.
func CodeOf(err error) Code {
	if p, ok := errors.AsType[*Problem](err); ok {
		return p.Code
	}
	return ""
}

// Codes of problems.
const (
	CodeInvalidRequest      Code = "invalid_request"
	CodeInvalidResource     Code = "invalid_resource"
	CodeUnauthenticated     Code = "unauthenticated"
	CodeForbidden           Code = "forbidden"
	CodeNotFound            Code = "not_found"
	CodeUnknownOrg          Code = "unknown_org"
	CodeInUse               Code = "in_use"
	CodeIdempotencyConflict Code = "idempotency_conflict"
	CodeTooLarge            Code = "request_too_large"
	CodeTooManyExecs        Code = "too_many_execs"
	CodeTooManySessions     Code = "too_many_sessions"
	CodeQuotaExceeded       Code = "quota_exceeded"
	CodeRateLimited         Code = "rate_limited"
	CodePortClosed          Code = "port_closed"
	CodeFileExists          Code = "file_exists"
	CodeNotSupported        Code = "not_supported"
	CodeTurnInProgress      Code = "turn_in_progress"
	CodeTurnEnded           Code = "turn_ended"
	CodeSessionEnded        Code = "session_ended"
	CodeSessionDiffers      Code = "session_differs"
	CodeExecEnded           Code = "exec_ended"
	CodeStdinClosed         Code = "stdin_closed"
	CodeFileNotFound        Code = "file_not_found"
	CodeFileError           Code = "file_error"
	CodeDiskFull            Code = "disk_full"
	CodeRunModeDisabled     Code = "run_mode_disabled"
	CodePolicyError         Code = "policy_error"
	CodePolicyInvalid       Code = "policy_invalid"
	CodeRuntimeUnavailable  Code = "runtime_unavailable"
	CodeSandboxStarting     Code = "sandbox_starting"
	CodeSandboxStartFailed  Code = "sandbox_start_failed"
	CodeSandboxInterrupted  Code = "sandbox_interrupted"
	CodeStorageFull         Code = "storage_full"
	CodeDatabaseDamaged     Code = "database_damaged"
	CodeUnavailable         Code = "unavailable"
	CodeInternal            Code = "internal"
)

// Codes of paused sessions, disks and templates.
const (
	CodeSessionPaused   Code = "session_paused"
	CodeDiskNotKept     Code = "disk_not_kept"
	CodeDiskDamaged     Code = "disk_damaged"
	CodeDiskUnavailable Code = "disk_unavailable"
	CodeSetupFailed     Code = "setup_failed"
	CodeTemplateExists  Code = "template_exists"
)

// Codes of a visit to a link.
const (
	CodeLinkNotValid   Code = "link_not_valid"
	CodeSignInRequired Code = "sign_in_required"
)

// Codes of the gate's own refusals and outages.
const (
	CodeHostNotAllowed         Code = "host_not_allowed"
	CodePrivateAddress         Code = "private_address"
	CodeBrokerAddress          Code = "broker_address"
	CodeHostMismatch           Code = "host_mismatch"
	CodeProtocolNotAllowed     Code = "protocol_not_allowed"
	CodeWrongLogin             Code = "wrong_login"
	CodeConnectorWithdrawn     Code = "connector_withdrawn"
	CodeTooManyConnections     Code = "too_many_connections"
	CodeUploadLimit            Code = "upload_limit"
	CodePlaceholderNotReplaced Code = "placeholder_not_replaced"
	CodeAuditLimit             Code = "audit_limit"
	CodeHostNotFound           Code = "host_not_found"
	CodeUpstreamFailed         Code = "upstream_failed"
	CodeSecretUnavailable      Code = "secret_unavailable"
)

// Codes of command review, approvals and undo.
const (
	CodeKnownSafe           Code = "known_safe"
	CodeAutoAccepted        Code = "auto_accepted"
	CodeGranted             Code = "granted"
	CodeReviewerAllowed     Code = "reviewer_allowed"
	CodeReviewerDenied      Code = "reviewer_denied"
	CodeReviewerUnavailable Code = "reviewer_unavailable"
	CodeEscalated           Code = "escalated"
	CodeApprovalPending     Code = "approval_pending"
	CodeApprovalDenied      Code = "approval_denied"
	CodeApprovalExpired     Code = "approval_expired"
	CodeApprovalOutdated    Code = "approval_outdated"
	CodeApprovalClosed      Code = "approval_closed"
	CodeNoApprover          Code = "no_approver"
	CodeTooManyApprovals    Code = "too_many_approvals"
	CodeSnapshotNotFound    Code = "snapshot_not_found"
	CodeUndoConflict        Code = "undo_conflict"
	CodeDiffOutdated        Code = "diff_outdated"
)

// Codes that say why work cannot run on a device. For the first three, a turn waits for a limited time.
const (
	CodeDeviceOffline          Code = "device_offline"
	CodeDeviceUpdating         Code = "device_updating"
	CodeDeviceBusy             Code = "device_busy"
	CodeDeviceDisabled         Code = "device_disabled"
	CodeDeviceRevoked          Code = "device_revoked"
	CodeDeviceNotFound         Code = "device_not_found"
	CodeDeviceOutOfScope       Code = "device_out_of_scope"
	CodeDeviceUnsupported      Code = "device_unsupported"
	CodeDeviceNoLongerSelected Code = "device_no_longer_selected"
	CodeDeviceRefused          Code = "device_refused"
	CodeDeviceInterrupted      Code = "device_interrupted"
	CodeDeviceLinkLost         Code = "device_link_lost"
)

// CodeReaderBehind appears in [Exec.WaitingFor] while a command's output is past the cap, and a reader has not taken it
// yet.
const CodeReaderBehind Code = "reader_behind"

// The reasons for which an exec, a turn or a session ends, or a session pauses. If a problem caused it, the reason is that problem's code
// instead.
const (
	EndExited          Code = "exited"
	EndSignaled        Code = "signaled"
	EndTimeout         Code = "timeout"
	EndOutOfMemory     Code = "out_of_memory"
	EndProgramNotFound Code = "program_not_found"
	EndNotExecutable   Code = "not_executable"
	EndStartFailed     Code = "start_failed"
	EndCallerGone      Code = "caller_gone"
	EndRequested       Code = "requested"
	EndCancelled       Code = "cancelled"
	EndRestarted       Code = "restarted"
	EndPrepared        Code = "prepared"
	EndIdle            Code = "idle"
	EndMaxLife         Code = "max_life"
	EndPausedTooLong   Code = "paused_too_long"
	EndRestored        Code = "restored"
	EndScopeRemoved    Code = "scope_removed"
)

// Warning describes something that is not as its reader may expect, such as a limit that the runtime cannot enforce.
type Warning struct {
	Code    Code   `json:"code"`
	Message string `json:"message"`
}
