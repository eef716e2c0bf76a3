package outbound

import (
	"context"
	"errors"
	"net/http"
	"strconv"
	"strings"
	"time"

	standardwebhooks "github.com/standard-webhooks/standard-webhooks/libraries/go"
)

// WebhookTimeout bounds one attempt to deliver a webhook.
const WebhookTimeout = 10 * time.Second

// Signer returns what signs and verifies webhooks with a key, as Standard Webhooks does.
func Signer(key Key) (*standardwebhooks.Webhook, error) {
	secret, err := key.Read()
	switch {
	case err != nil:
		return nil, err
	case len(secret) < 24:
		return nil, errors.New("a signing key has at least 24 characters")
	case strings.HasPrefix(secret, "whsec_"):
		return standardwebhooks.NewWebhook(secret)
	}
	return standardwebhooks.NewWebhookRaw([]byte(secret))
}

// PostSigned sends JSON as a webhook. A receiver drops repeats by their id.
func (c *Clients) PostSigned(ctx context.Context, to Address, key Key, id string, body []byte) error {
	signer, err := Signer(key)
	if err != nil {
		return err
	}
	now := time.Now()
	signature, err := signer.Sign(id, now, body)
	if err != nil {
		return err
	}
	return c.Post(ctx, to, http.Header{
		"Content-Type":      {"application/json"},
		"Webhook-Id":        {id},
		"Webhook-Timestamp": {strconv.FormatInt(now.Unix(), 10)},
		"Webhook-Signature": {signature},
	}, body, WebhookTimeout)
}
