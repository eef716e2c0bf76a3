package gate

import (
	"bytes"
	"encoding/json"
	"io"
	"net/http"
	"path"
	"regexp"
	"slices"
	"strings"

	"github.com/remit-exec/remit/client"
	"github.com/remit-exec/remit/internal/domain/fault"
	"github.com/remit-exec/remit/internal/state/audit"
	"github.com/remit-exec/remit/policies"
)

// maxPath bounds what one request puts in the audit log.
const maxPath = 8 << 10

// exchange is one HTTP request and its response.
type exchange struct {
	*httpConnection
	in *http.Request
	// path is the request's path as policy sees it: decoded and clean.
	path string
	credentials
	// writeProblem answers with a problem. A connector's handler replaces it with a form that its clients show.
	writeProblem func(http.ResponseWriter, *client.Problem)
	// upgraded says that the server has answered 101, and that the connection now speaks another protocol.
	upgraded bool
}

func writeProblemJSON(rw http.ResponseWriter, p *client.Problem) {
	rw.Header().Set("Content-Type", "application/problem+json")
	rw.WriteHeader(p.Status)
	_ = json.NewEncoder(rw).Encode(p)
}

// admitRequest checks and authorizes the request, and finds the secrets that it gets.
func (e *exchange) admitRequest() (release func(), _ *client.Problem) {
	if problem := e.checkDestination(); problem != nil {
		return nil, problem
	}
	if !e.session.limits.canUpload(e.in.ContentLength) {
		return nil, e.refuseUpload()
	}
	if !e.inspected() {
		return e.takeSlot(e.session.limits.requests, "requests")
	}
	if problem := e.checkUnambiguous(); problem != nil {
		return nil, problem
	}
	e.path = cleanPath(e.in.URL.Path)
	freeSlot, problem := e.takeSlot(e.session.limits.requests, "requests")
	if problem != nil {
		return nil, problem
	}
	endAuthorization, problem := e.authorizeRequest()
	if problem != nil {
		freeSlot()
		return nil, problem
	}
	return func() {
		endAuthorization()
		freeSlot()
	}, nil
}

// authorizeRequest asks policy about the request, and then about each secret that it would get.
func (e *exchange) authorizeRequest() (release func(), _ *client.Problem) {
	if problem := e.throttle(); problem != nil {
		return nil, problem
	}
	ent, err := e.session.entitlements(e.ctx)
	if err != nil {
		return nil, e.report(fault.From(err))
	}
	request := &policies.HTTPRequest{Method: e.in.Method, Path: e.path, Size: e.in.ContentLength}
	if e.in.Header.Get("Upgrade") != "" { // it looks like a GET, and can go on to do anything
		request.Method = "UPGRADE"
	}
	if problem := e.findCredentials(e.eligibleGrants(ent), request); problem != nil {
		return nil, problem
	}
	var using []string
	for _, use := range e.uses {
		using = append(using, use.grant.Name)
	}
	return e.authorize(e.detectHangUp, func(a *authorization, ent *entitlements, b *audit.Batch) *client.Problem {
		if problem := e.checkStillGranted(ent, b, e.grants...); problem != nil {
			return problem
		}
		if refusal := a.decideEgress(b, e.evaluateEgress(ent, a, request, using)); refusal != nil {
			return refusal
		}
		for _, use := range e.uses {
			if refusal := a.decideUse(ent, b, use.connectorUse); refusal != nil {
				return refusal
			}
		}
		return nil
	})
}

// detectHangUp is the request's [hangUpDetector]. Over HTTP/1 a hang-up shows only once the body has been read, so it
// reads a small body ahead.
func (e *exchange) detectHangUp(onHangUp func()) (stop func()) {
	const maxReadAhead = 256 << 10
	if r := e.in; r.ContentLength > 0 && r.ContentLength <= maxReadAhead {
		body, err := io.ReadAll(r.Body)
		r.Body = io.NopCloser(bytes.NewReader(body))
		if err != nil {
			onHangUp()
		}
	}
	return hangUpOnDone(e.in.Context())(onHangUp)
}

// checkDestination refuses a request that could reach another host than the connection's destination.
func (e *exchange) checkDestination() *client.Problem {
	r := e.in
	// An upgrade to h2c would carry later requests past the gate. A server may always decline one, so the gate does.
	if strings.Contains(requestedUpgrade(r), "h2") {
		r.Header.Del("Upgrade")
	}
	if r.Method == http.MethodConnect {
		return e.refuse(client.CodeProtocolNotAllowed, "CONNECT would open a tunnel through %s", e.to)
	}
	if r.Host != "" && !e.isDestination(r.Host) {
		return e.refuse(client.CodeHostMismatch, "the connection is to %s, and its Host header is %.255q", e.to.Host, r.Host)
	}
	return nil
}

var (
	// ambiguousPath matches what servers read in different ways, so that policy could not know which path it judged.
	ambiguousPath = regexp.MustCompile(`/\.\.?(/|;|$)|[\\\x00-\x1f]|(?i:%2e|%5c)`)
	// overrideHeader matches the headers that make a server take a request for one with another method or path.
	overrideHeader = regexp.MustCompile(`^(X-(Http-)?Method(-Override)?|X-(Original|Rewrite)-Url)$`)
	// knownUpgrades are the protocols to which an inspected request may switch.
	knownUpgrades = []string{"websocket", "spdy/3.1"}
)

// checkUnambiguous refuses a request that the server could read in another way than policy does.
func (e *exchange) checkUnambiguous() *client.Problem {
	r := e.in
	if r.URL.Opaque != "" || len(r.URL.Path) > maxPath || ambiguousPath.MatchString(r.URL.Path) ||
		strings.Contains(r.RequestURI, "#") {
		return e.refuse(client.CodeProtocolNotAllowed,
			"the path is over 8 KiB, or has a dot segment, a backslash or something else that servers read in different ways")
	}
	if r.Method != strings.ToUpper(r.Method) || len(r.Method) > 32 {
		return e.refuse(client.CodeProtocolNotAllowed, "%.40q is not a method in capitals", r.Method)
	}
	for name := range r.Header {
		if overrideHeader.MatchString(http.CanonicalHeaderKey(strings.ReplaceAll(name, "_", "-"))) {
			return e.refuse(client.CodeProtocolNotAllowed, "the header %s would hide from policy what the request is", name)
		}
	}
	if upgrade := requestedUpgrade(r); upgrade != "" && !slices.Contains(knownUpgrades, upgrade) {
		return e.refuse(client.CodeProtocolNotAllowed, "the gate cannot follow a switch to %.40q", upgrade)
	}
	return nil
}

// requestedUpgrade returns all of a request's Upgrade headers as one, in lower case.
func requestedUpgrade(r *http.Request) string {
	return strings.ToLower(strings.Join(r.Header.Values("Upgrade"), ","))
}

// cleanPath drops repeated slashes, and keeps a final one.
func cleanPath(requested string) string {
	clean := path.Clean("/" + requested)
	if clean != "/" && strings.HasSuffix(requested, "/") {
		clean += "/"
	}
	return clean
}
