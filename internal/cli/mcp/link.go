package mcp

import (
	"context"
	"fmt"
	"time"

	"github.com/remit-exec/remit/client"
)

type linkInput struct {
	Port int    `json:"port,omitempty" jsonschema:"A port on which a server in the session speaks HTTP."`
	Path string `json:"path,omitempty" jsonschema:"A file, in the place of a port."`
}

func link(ctx context.Context, at Place, in linkInput) (string, error) {
	made, err := at.Client.CreateLink(ctx, at.SessionID, client.LinkRequest{Port: in.Port, Path: in.Path})
	if err != nil {
		return "", err
	}
	audience := "Whoever has the URL can open it, so give it only to the person who asked."
	if made.SignIn {
		audience = "Whoever opens it is asked to sign in to Remit first."
	}
	return fmt.Sprintf("%s\nIt works until %s. %s", made.URL, made.ExpiresAt.Format(time.RFC3339), audience), nil
}
