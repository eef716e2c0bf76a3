// Package fault makes the problems that Remit reports. One table says what each code means for a
// caller: its HTTP status, whether to retry, and what to do.
package fault

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"net/http"
	"time"

	"github.com/remit-exec/remit/client"
)

type class struct {
	status    int
	retryable bool
	hint      string
}

// The codes that only a form in the console gets.
const (
	// CodeStale says that the page showed something that is no longer so.
	CodeStale client.Code = "stale_page"
	// CodeUnconfirmed says that a change has a side effect, which its detail names.
	CodeUnconfirmed client.Code = "unconfirmed"
)

var classes = map[client.Code]class{
	CodeStale:                 {http.StatusConflict, false, "Nothing was changed. See how it stands now, and then decide again."},
	CodeUnconfirmed:           {http.StatusConflict, false, "Nothing was changed. If you mean that, send the form again."},
	client.CodeInvalidRequest: {http.StatusBadRequest, false, "Correct the request; /openapi.json describes it."},
	client.CodeInvalidResource: {
		http.StatusBadRequest, false, "Nothing was changed. Correct the file and apply it again.",
	},
	client.CodeUnauthenticated: {
		http.StatusUnauthorized, false,
		"Send a token as `Authorization: Bearer TOKEN` (REMIT_TOKEN for the CLI). A new broker writes admin.token into its data directory.",
	},
	client.CodeForbidden: {http.StatusForbidden, false, "Ask the org's Owner or the service administrator."},
	client.CodeNotFound: {
		http.StatusNotFound, false, "Check the name or id, and that the token belongs to the same org.",
	},
	client.CodeUnknownOrg: {
		http.StatusNotFound, false, "A scope starts with an org that exists and that the token belongs to.",
	},
	client.CodeInUse:               {http.StatusConflict, false, "Choose another profile for those scopes first."},
	client.CodeIdempotencyConflict: {http.StatusConflict, false, "Use a new idempotency key for a new request."},
	client.CodeTooLarge: {
		http.StatusRequestEntityTooLarge, false, "Send large data as a file or through the stdin route.",
	},
	client.CodeTooManyExecs: {
		http.StatusTooManyRequests, true, "Wait for a command or a transfer to end, or stop one.",
	},
	client.CodeTooManySessions: {
		http.StatusTooManyRequests, true, "End a session, or raise maxSessions in the broker's configuration.",
	},
	client.CodeQuotaExceeded: {
		http.StatusTooManyRequests, true, "End one, or ask the service administrator to raise the org's quotas.",
	},
	client.CodeRateLimited: {
		http.StatusTooManyRequests, true, "Wait as long as Retry-After says. Ending, killing and revoking still work.",
	},
	client.CodePortClosed: {
		http.StatusBadGateway, false, "Start the server first, on 127.0.0.1 or on all addresses.",
	},
	client.CodeFileExists: {http.StatusConflict, false, "Choose another path, or remove what is there."},
	client.CodeNotSupported: {
		http.StatusNotImplemented, false, "Remit's manual has a table of what it does in place of this.",
	},
	client.EndRestored: {
		http.StatusConflict, false,
		"It may have gone on after the backup was taken, and is not run again. Begin a new turn.",
	},
	client.CodeTurnInProgress: {http.StatusConflict, true, "End or cancel that turn first."},
	client.CodeTurnEnded:      {http.StatusConflict, false, "Begin a new turn."},
	client.CodeSessionEnded:   {http.StatusConflict, false, "Begin a new turn or open a new session."},
	client.CodeSessionDiffers: {http.StatusConflict, false, "Restart that session first."},
	client.CodeExecEnded:      {http.StatusConflict, false, "Read the exec for its result."},
	client.CodeStdinClosed: {
		http.StatusConflict, false, "Start the command with openStdin to write to it later.",
	},
	client.CodeFileNotFound: {
		http.StatusNotFound, false, "Relative paths start at the session's work directory.",
	},
	client.CodeFileError: {
		http.StatusBadRequest, false,
		"Check the path and what it names. A sandbox can write only to /workspace, its home and /tmp, and a device where its user can.",
	},
	client.CodeDiskFull: {
		http.StatusInsufficientStorage, false, "Nothing was replaced. Remove files, or raise limits.disk in the profile.",
	},
	client.CodeRunModeDisabled: {
		http.StatusConflict, false,
		"The session has ended. A retry opens a new one in sandbox mode, with an empty work directory.",
	},
	client.CodePolicyError: {
		http.StatusForbidden, false,
		"Policy that cannot decide refuses. Its author can find the input under the decision id in the audit log.",
	},
	client.CodePolicyInvalid:      {http.StatusBadRequest, false, "The last good policy is still in force."},
	client.CodeRuntimeUnavailable: {http.StatusServiceUnavailable, true, "Run `remit doctor` on the broker's host."},
	client.CodeSandboxStarting:    {http.StatusServiceUnavailable, true, "Try again shortly."},
	client.CodeSandboxStartFailed: {
		http.StatusBadGateway, false,
		"Check the profile's image and mounts; `remit doctor` on the broker's host tests the runtime.",
	},
	client.CodeSandboxInterrupted: {
		http.StatusConflict, false,
		"The session has ended, and the next turn opens a new one. While its files are kept, `from` opens a session on them.",
	},
	client.CodeSessionPaused: {
		http.StatusConflict, false, "The session keeps its files, and the next turn, command or file call wakes it.",
	},
	client.CodeDiskNotKept: {
		http.StatusGone, false,
		"An end that was asked for deletes a session's files, and any other keeps them for the profile's timeouts.keepFiles.",
	},
	client.CodeDiskDamaged: {
		http.StatusInternalServerError, false,
		"Nothing was changed. Bring the broker's disks back from a backup, or restart the session to go on without its files.",
	},
	client.CodeDiskUnavailable: {
		http.StatusServiceUnavailable, true,
		"Nothing is lost. The service administrator can check the bucket, and that every replica's data folder is in use.",
	},
	client.CodeLinkNotValid:   {http.StatusNotFound, false, "Ask whoever gave you the link for a new one."},
	client.CodeSignInRequired: {http.StatusForbidden, false, "Open the link in a browser, and sign in."},
	client.CodeSetupFailed: {
		http.StatusBadGateway, false, "Mend the profile's setup, or run it again with `remit setup run`. `remit setup logs` has its output.",
	},
	client.CodeTemplateExists: {http.StatusConflict, false, "Choose another name, or ask to replace the template."},
	client.CodeStorageFull: {
		http.StatusInsufficientStorage, true, "Free space on the broker's disk. Ending, killing and revoking still work.",
	},
	client.CodeDatabaseDamaged: {http.StatusInternalServerError, false, DamageRemedy},
	client.CodeUnavailable:     {http.StatusServiceUnavailable, true, "Try again shortly."},
	client.CodeInternal:        {http.StatusInternalServerError, true, "The broker's log has the cause."},
	client.CodePrivateAddress: {
		http.StatusForbidden, false,
		"The service administrator sets an org's privateRanges, and a profile's routes lead into them.",
	},
	client.CodeBrokerAddress: {http.StatusForbidden, false, "No sandbox reaches the broker's own listeners."},
	client.CodeHostMismatch: {
		http.StatusForbidden, false, "Connect to the host that the request is for, by its name.",
	},
	client.CodeProtocolNotAllowed: {
		http.StatusForbidden, false, "The gate passes here only what it can read and check.",
	},
	client.CodeWrongLogin: {
		http.StatusForbidden, false, "Use the connector's variables as this session was given them.",
	},
	client.CodeConnectorWithdrawn: {
		http.StatusForbidden, false, "The connector was changed or taken away. Ask the org's Owner.",
	},
	client.CodeTooManyConnections: {
		http.StatusTooManyRequests, true, "Slow down and reuse connections, or raise the profile's limits.",
	},
	client.CodeUploadLimit: {
		http.StatusForbidden, false, "Send less, or ask whoever keeps the profile to raise limits.upload.",
	},
	client.CodePlaceholderNotReplaced: {
		http.StatusForbidden, false,
		"Send it in a header, or have the connector name the place with query, formField or pathPrefix.",
	},
	client.CodeAuditLimit: {
		http.StatusForbidden, false, "Restart the session, or raise limits.gateAudit in the profile.",
	},
	client.CodeHostNotFound: {http.StatusBadGateway, false, "This is no refusal. Check the host's name."},
	client.CodeUpstreamFailed: {
		http.StatusBadGateway, true, "This is no refusal: the server, or the way to it, failed.",
	},
	client.CodeSecretUnavailable: {
		http.StatusBadGateway, false,
		"The broker's log has the cause. Whoever keeps the connector can give its secret again.",
	},
	client.CodeDeviceOffline: {
		http.StatusServiceUnavailable, true,
		"Wake the computer, and see `remit-runner status` there. The session goes on when it is back.",
	},
	client.CodeDeviceUpdating: {http.StatusServiceUnavailable, true, "Try again shortly."},
	client.CodeDeviceBusy: {
		http.StatusTooManyRequests, true, "Wait for another turn to end, or raise the device's maxTurns.",
	},
	client.CodeDeviceRevoked: {
		http.StatusForbidden, false, "Its owner can give it a computer again with `remit device reassociate`.",
	},
	client.CodeDeviceNoLongerSelected: {
		http.StatusConflict, false, "The session has ended. The next turn opens a new one with the profile's new settings.",
	},
	client.CodeDeviceRefused: {
		http.StatusForbidden, false, "The computer's owner decides that, with `remit-runner config`.",
	},
	client.CodeDeviceInterrupted: {
		http.StatusConflict, false,
		"The command may have done a part of its work. The session goes on in the same directory.",
	},
	client.CodeDeviceLinkLost: {
		http.StatusConflict, false,
		"The command may have done some or all of its work. The session goes on when the device is back.",
	},
	client.CodeApprovalDenied: {
		http.StatusForbidden, false, "Do not try another way to the same end. Tell the user, and go on without it.",
	},
	client.CodeApprovalExpired: {
		http.StatusForbidden, false,
		"Nothing ran. Tell the user what needs approval, and try again when somebody is there.",
	},
	client.CodeApprovalOutdated: {http.StatusForbidden, false, "Nothing ran. Asking again makes a new approval."},
	client.CodeApprovalClosed:   {http.StatusConflict, false, "`remit approval list` shows what is still open."},
	client.CodeNoApprover: {
		http.StatusForbidden, false, "Approvals need a broker that stays: see `remit serve`.",
	},
	client.CodeTooManyApprovals: {
		http.StatusTooManyRequests, true, "Wait until somebody has answered the open ones.",
	},
	client.CodeSnapshotNotFound: {
		http.StatusNotFound, false, "A turn has one once it has changed a file, for as long as the runner keeps it.",
	},
	client.CodeDiffOutdated: {http.StatusConflict, false, "Nothing was changed. Read the diff again."},
	client.CodeUndoConflict: {
		http.StatusConflict, false, "Nothing was changed. With force it overwrites them, and that can be undone too.",
	},
	client.EndOutOfMemory: {
		http.StatusConflict, false, "Have it use less at once, as with fewer jobs, or ask for a profile with more memory.",
	},
	client.EndTimeout: {http.StatusConflict, false, "Give the command a longer timeout."},
	client.EndProgramNotFound: {
		http.StatusBadRequest, false, "Check the name, or use an image that has the program.",
	},
	client.EndNotExecutable: {http.StatusBadRequest, false, "Check the file's mode and its #! line."},
	client.EndStartFailed:   {http.StatusBadRequest, false, "The command did not run."},
	client.EndCallerGone:    {http.StatusConflict, false, "Detach a command that should outlive its caller."},
	client.EndCancelled:     {http.StatusConflict, false, "Begin a new turn."},
}

var refusal = class{
	http.StatusForbidden, false,
	"Policy refused this. Work within it, or ask whoever keeps the policy and quote the decision id.",
}

// New returns a problem with the status and hint of its code.
func New(code client.Code, format string, args ...any) *client.Problem {
	return cmp.Or(classes[code], classes[client.CodeInternal]).problem(code, fmt.Sprintf(format, args...))
}

// Refusal returns the problem of a denial. A rule's code is free text, so it does not get to make a
// refusal look like an outage.
func Refusal(code client.Code, detail string) *client.Problem {
	if classes[code].status == http.StatusForbidden || EndsSession(code) {
		return classes[code].problem(code, detail)
	}
	return refusal.problem(code, detail)
}

// EndsSession reports whether a refusal ends the session, so that the next turn opens a new one.
func EndsSession(code client.Code) bool {
	return code == client.CodeRunModeDisabled || code == client.CodeDeviceNoLongerSelected
}

// Stopping says that the broker is stopping, and that sandboxes and devices go on without it.
var Stopping error = New(client.CodeUnavailable, "the broker is stopping")

// ErrDatabase wraps a failure of the database that trying again may mend. It is not a [client.Problem], because it
// must not be taken for a refusal.
var ErrDatabase = errors.New("the database does not answer")

// ErrDiskFull wraps a write that the database had no room for. Like [ErrDatabase], it is no refusal.
var ErrDiskFull = errors.New("the broker's disk is full")

// ErrDamaged wraps a failure to read a database whose file is malformed. Like [ErrDatabase], it is no refusal.
var ErrDamaged = errors.New("the broker's database is damaged")

// DamageRemedy says what to do about [ErrDamaged].
const DamageRemedy = "Stop the broker, keep a copy of its data folder, check the disk, and bring back a backup with " +
	"`remit restore`. If you use no broker, move the folder remit/local out of your state folder."

func (c class) problem(code client.Code, detail string) *client.Problem {
	p := &client.Problem{
		Title:     http.StatusText(c.status),
		Status:    c.status,
		Code:      code,
		Retryable: c.retryable,
		Detail:    detail,
		Hint:      c.hint,
	}
	if c.status == http.StatusTooManyRequests { // nobody knows when there will be room
		p.RetryAfter = client.Duration(2 * time.Second)
	}
	return p
}

// WithHint replaces p's hint, and returns p.
func WithHint(p *client.Problem, hint string) *client.Problem {
	p.Hint = hint
	return p
}

// Invalid returns the problem of a malformed request.
func Invalid(format string, args ...any) *client.Problem {
	return New(client.CodeInvalidRequest, format, args...)
}

// NotFound returns the problem of an id that does not exist, or that another org owns: a caller
// cannot tell the two apart.
func NotFound(what, id string) *client.Problem {
	return New(client.CodeNotFound, "there is no %s %q", what, id)
}

// From returns the problem to show for err. The text of an unexpected error stays in the broker.
func From(err error) *client.Problem {
	if p, ok := errors.AsType[*client.Problem](err); ok {
		return p
	}
	if errors.Is(err, ErrDatabase) {
		return New(client.CodeUnavailable, "the broker's database does not answer")
	}
	if errors.Is(err, ErrDamaged) {
		return New(client.CodeDatabaseDamaged, "%v", ErrDamaged)
	}
	if errors.Is(err, ErrDiskFull) {
		return New(client.CodeStorageFull, "%v", ErrDiskFull)
	}
	if errors.Is(err, context.Canceled) || errors.Is(err, context.DeadlineExceeded) {
		return New(client.CodeUnavailable, "the request was cut short")
	}
	return New(client.CodeInternal, "the broker failed")
}

// KeyReused returns the problem of an idempotency key that belongs to another request.
func KeyReused(key string) *client.Problem {
	return New(client.CodeIdempotencyConflict, "the idempotency key %q was used for a different request", key)
}

// SetRetryAfter puts a problem's time to wait, if it has one, into a response's header.
func SetRetryAfter(header http.Header, p *client.Problem) {
	if p.RetryAfter > 0 {
		header.Set("Retry-After", fmt.Sprintf("%.0f", time.Duration(p.RetryAfter).Seconds()))
	}
}
