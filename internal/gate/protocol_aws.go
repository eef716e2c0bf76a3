package gate

import (
	"cmp"
	"crypto/sha256"
	"errors"
	"fmt"
	"net/http"
	"net/url"
	"regexp"
	"slices"
	"strings"
	"time"

	"github.com/aws/aws-sdk-go-v2/aws"
	sigv4 "github.com/aws/aws-sdk-go-v2/aws/signer/v4"
)

// maxHashed bounds a body whose digest the gate must work out. S3's clients send theirs in a header, and have no bound.
const maxHashed = 8 << 20

// awsLogin matches a signature of version 4, and takes its key's id, its region, its service and its headers.
var awsLogin = regexp.MustCompile(`^AWS4-HMAC-SHA256 Credential=(\w+)/\d{8}/([\w-]*)/([\w-]+)/aws4_request, ?SignedHeaders=([^,]+),`)

// findAWSUse signs a request again that was signed with the placeholder as its key's id. The client's own signature proves
// nothing, and is not checked.
func findAWSUse(e *exchange, g grant) (*secretUse, error) {
	login := awsLogin.FindStringSubmatch(e.in.Header.Get("Authorization"))
	if login == nil || login[1] != e.session.placeholder(g) {
		return nil, nil //nolint:nilnil // The request is not for this connector.
	}
	region, service, signedHeaders := login[2], login[3], strings.Split(login[4], ";")
	// These two hand out keys, which would reach the sandbox.
	if service != g.AWS.Service && (g.AWS.Service != "" || service == "sts" || service == "iam") {
		return nil, fmt.Errorf("it is for the service %s, which the connector's aws.service does not name", service)
	}
	digest, err := payloadDigest(e.in)
	if err != nil {
		return nil, err
	}
	use := &secretUse{}
	use.facts.Headers = []string{"authorization"}
	use.inject = func(out *http.Request, secret string) {
		// Only what the client has signed is signed, since the gate changes some other headers on the way.
		signed := &http.Request{Method: out.Method, Host: e.hostHeader(), Header: http.Header{}, URL: new(url.URL)}
		*signed.URL = *out.URL
		for _, name := range signedHeaders {
			if !slices.Contains([]string{"host", "content-length", "accept-encoding", "connection"}, name) {
				signed.Header[http.CanonicalHeaderKey(name)] = out.Header.Values(name)
			}
		}
		key := aws.Credentials{AccessKeyID: g.AWS.AccessKeyID, SecretAccessKey: secret}
		signer := sigv4.NewSigner(func(o *sigv4.SignerOptions) { o.DisableURIPathEscaping = strings.HasPrefix(service, "s3") })
		_ = signer.SignHTTP(out.Context(), key, signed, digest, service, region, time.Now()) // or the server refuses it
		out.Header.Set("X-Amz-Date", signed.Header.Get("X-Amz-Date"))
		out.Header.Set("Authorization", signed.Header.Get("Authorization"))
	}
	return use, nil
}

func payloadDigest(r *http.Request) (string, error) {
	switch declared := r.Header.Get("X-Amz-Content-Sha256"); {
	case strings.HasPrefix(declared, "STREAMING-AWS4"):
		return "", errors.New("each of its chunks has a signature of its own; have the client use https, or turn chunked signing off")
	case declared != "":
		return declared, nil
	}
	body, isWhole, err := readAhead(r, maxHashed)
	if !isWhole {
		return "", cmp.Or(err, errors.New("its body is over 8 MiB, and it has no X-Amz-Content-Sha256"))
	}
	return fmt.Sprintf("%x", sha256.Sum256(body)), nil
}

// configureAWS sets the variables that AWS's tools and libraries read. The narrowest such connector gets them.
func configureAWS(b *setupBuilder, s *clientSettings) {
	if s.grant.AWS == nil {
		return
	}
	b.setVariable("AWS_ACCESS_KEY_ID", s.placeholder)
	b.setVariable("AWS_SECRET_ACCESS_KEY", s.placeholder)
	b.setVariable("AWS_REGION", cmp.Or(s.grant.AWS.Region, "us-east-1"))
	b.setVariable("AWS_DEFAULT_REGION", cmp.Or(s.grant.AWS.Region, "us-east-1"))
	b.setVariable("AWS_ENDPOINT_URL", s.url.String())
}
