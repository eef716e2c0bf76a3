package alert

import (
	"fmt"
	"strings"

	"github.com/remit-exec/remit/client"
	"github.com/remit-exec/remit/internal/lib/plain"
)

var headlines = map[client.AlertLevel]string{
	client.AlertDeny: "Remit refused something",
	client.AlertWarn: "Remit allowed something, with a warning",
	client.AlertAsk:  "Remit is waiting for a person",
}

// slackMessage is the body of an incoming webhook. Only plain text holds what users wrote, so nothing in it can mention
// anybody, or be a link.
type slackMessage struct {
	Text        string       `json:"text"`
	Blocks      []slackBlock `json:"blocks"`
	UnfurlLinks bool         `json:"unfurl_links"`
}

type slackBlock struct {
	Type   string      `json:"type"`
	Text   slackText   `json:"text"`
	Fields []slackText `json:"fields,omitempty"`
}

type slackText struct {
	Type string `json:"type"`
	Text string `json:"text"`
}

var escapeForSlack = strings.NewReplacer("&", "&amp;", "<", "&lt;", ">", "&gt;").Replace

// plainText is cut to what Slack takes in a field.
func plainText(text string) slackText {
	return slackText{"plain_text", plain.Cut(escapeForSlack(plain.Line(text)), 1900)}
}

func forSlack(a client.Alert) slackMessage {
	what := slackBlock{Type: "section", Text: plainText(a.Summary)}
	for _, field := range [][2]string{{"Scope", a.Scope}, {"Thread", a.Conversation}, {"Actor", a.Actor}, {"Session", a.SessionID}} {
		if field[1] != "" {
			what.Fields = append(what.Fields, plainText(field[0]+": "+field[1]))
		}
	}
	if a.Withheld > 0 {
		what.Fields = append(what.Fields, plainText(fmt.Sprintf("Like it, since the last message: %d", a.Withheld)))
	}
	headline := slackText{"mrkdwn", fmt.Sprintf("*<%s|%s>*", escapeForSlack(a.Link), headlines[a.Level])}
	return slackMessage{Text: headlines[a.Level], Blocks: []slackBlock{{Type: "section", Text: headline}, what}}
}
