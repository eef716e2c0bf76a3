package connector

import (
	"crypto/tls"
	"errors"
	"fmt"
	"io"
	"os"
	"strings"
	"unicode"
	"unicode/utf8"

	"golang.org/x/crypto/ssh"

	"github.com/remit-exec/remit/client"
	"github.com/remit-exec/remit/internal/lib/textfile"
	"github.com/remit-exec/remit/internal/lib/tree"
)

const maxSecret = 16 << 10

// ReadSecret reads a connector's secret from its file, as an editor may have saved it, or from its variable.
func ReadSecret(c client.Connector) (string, error) {
	from, text := "the variable "+c.Secret.Env, os.Getenv(c.Secret.Env)
	if c.Secret.File != "" {
		f, err := tree.OpenRegular(c.Secret.File)
		if err != nil {
			return "", err
		}
		defer f.Close()
		content, err := io.ReadAll(io.LimitReader(textfile.NewReader(f), maxSecret+1))
		if err != nil {
			return "", err
		}
		from, text = c.Secret.File, string(content)
	}
	secret := strings.TrimSpace(strings.ReplaceAll(text, "\r\n", "\n"))
	if len(text) > maxSecret {
		secret = text // the file was not read to its end, so trimming must not bring it under the limit
	}
	if err := CheckSecret(c, secret); err != nil {
		return "", fmt.Errorf("%s: %w", from, err)
	}
	return secret, nil
}

// CheckSecret checks that a secret suits a connector. Its errors quote none of it.
func CheckSecret(c client.Connector, secret string) error {
	p, err := ProtocolOf(c.Type)
	if err != nil {
		return err
	}
	switch {
	case secret == "":
		return errors.New("the secret is empty")
	case len(secret) > maxSecret:
		return errors.New("the secret is over 16 KiB")
	case c.GitHubApp != nil:
		_, err := AppKey(secret)
		return err
	case p.Secret == PrivateKey:
		if _, err := ssh.ParsePrivateKey([]byte(secret)); err != nil {
			return errors.New("the secret is not a private key without a passphrase")
		}
	case c.ClientCertificate, p.IsCertificate(secret):
		if _, err := tls.X509KeyPair([]byte(secret), []byte(secret)); err != nil {
			return errors.New("the secret is not a client certificate with its key")
		}
	case !utf8.ValidString(secret) || strings.ContainsFunc(secret, unicode.IsControl):
		return errors.New("the secret is not one line of text")
	}
	return nil
}

// IsCertificate reports whether a secret is a client certificate in PEM, and not a token.
func (p Protocol) IsCertificate(secret string) bool {
	return p.Secret == TokenOrCertificate && strings.Contains(secret, "-----BEGIN ")
}

// HostKey parses a server's public key, from a .pub file or as ssh-keyscan prints it.
func HostKey(text string) (ssh.PublicKey, error) {
	key, _, _, rest, err := ssh.ParseAuthorizedKey([]byte(text)) // it skips a leading host name as if that were options
	if err != nil {
		return nil, errors.New(
			"give the server's public key, like ssh-ed25519 AAAA..., which `ssh-keyscan -t ed25519 HOST` prints")
	}
	if _, _, _, _, err := ssh.ParseAuthorizedKey(rest); err == nil {
		return nil, errors.New("give one key")
	}
	return key, nil
}
