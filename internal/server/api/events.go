package api

import (
	"cmp"
	"context"
	"encoding/json"
	"fmt"

	"github.com/remit-exec/remit/client"
	"github.com/remit-exec/remit/internal/service/files"
	"github.com/remit-exec/remit/internal/service/session"
)

const eventStream = "text/event-stream"

type eventsInput struct {
	Scope   string `query:"scope" maxLength:"256" doc:"This scope and those beneath it."`
	Session string `query:"session" maxLength:"64"`
	After   string `query:"after" maxLength:"64" doc:"The id of the last event that the caller has. Without it, the stream begins now."`
	Last    string `header:"Last-Event-ID" maxLength:"64" doc:"The same, as a browser sends it."`
}

type watchInput struct {
	PathInput
	Recursive bool `query:"recursive"`
}

// keepAlive is a comment, which keeps proxies from closing a quiet stream.
const keepAlive = ":\n\n"

func (d *router) eventRoutes() {
	download(d, d.operation("followEvents", "GET /v1/events",
		"Follow sessions, turns and approvals, as server-sent events"), eventStream,
		func(ctx context.Context, c call, in *eventsInput, body *responseBody) error {
			q := client.EventQuery{Scope: in.Scope, SessionID: in.Session, After: cmp.Or(in.Last, in.After)}
			return d.sendEvents(ctx, body, func(ctx context.Context) error {
				return d.Sessions.Events(ctx, c.principal, q, func(events []client.Event) error {
					text := []byte(keepAlive)
					for _, event := range events {
						text = appendEvent(fmt.Appendf(text, "id: %s\n", event.ID), event)
					}
					_, err := body.Write(text)
					return err
				})
			})
		})
	download(d, d.operation("watchFiles", "GET /v1/sessions/{id}/files/watch",
		"Follow what changes in a folder, as server-sent events"), eventStream,
		func(ctx context.Context, c call, in *watchInput, body *responseBody) error {
			return d.sendEvents(ctx, body, func(ctx context.Context) error {
				return d.Files.Watch(ctx, c.principal, files.Path(in.PathInput), in.Recursive,
					func(event client.FileEvent) error {
						_, err := body.Write(appendEvent(nil, event))
						return err
					})
			})
		})
}

func appendEvent[T any](text []byte, event T) []byte {
	data, _ := json.Marshal(event)
	return fmt.Appendf(text, "data: %s\n\n", data)
}

// sendEvents runs a stream that never ends by itself, and so does not hold up a broker that is stopping.
func (d *router) sendEvents(ctx context.Context, body *responseBody, send func(context.Context) error) error {
	body.Header().Set("X-Accel-Buffering", "no")
	ctx, cancel := session.Bind(ctx, d.Draining)
	defer cancel()
	err := send(ctx)
	if !body.Begun {
		return err
	}
	if problem := d.problem(ctx, err); problem.Code != client.CodeUnavailable {
		_, _ = body.Write(appendEvent([]byte("event: problem\n"), problem))
	}
	return nil
}
