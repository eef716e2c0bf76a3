package client

import "time"

// AlertLevel says what an [Alert] is about.
type AlertLevel string

// The levels.
const (
	AlertDeny AlertLevel = "deny"
	AlertWarn AlertLevel = "warn"
	AlertAsk  AlertLevel = "ask"
)

// Alert is the body of a webhook that tells of a decision.
type Alert struct {
	// Type is always "alert".
	Type string `json:"type"`
	// DecisionID is the same if the alert is sent again.
	DecisionID   string     `json:"decisionId"`
	Time         time.Time  `json:"time"`
	Level        AlertLevel `json:"level"`
	Kind         string     `json:"kind"`
	Code         Code       `json:"code"`
	Summary      string     `json:"summary"`
	Scope        string     `json:"scope,omitempty"`
	SessionID    string     `json:"sessionId,omitempty"`
	Conversation string     `json:"conversation,omitempty"`
	Actor        string     `json:"actor,omitempty"`
	Principal    string     `json:"principal"`
	// Host is set for a decision about a connection.
	Host string `json:"host,omitempty"`
	// Withheld counts the decisions like it that have had no alert since the last one.
	Withheld int `json:"withheld,omitempty"`
	// Link is the decision's page in the console.
	Link string `json:"link"`
}
