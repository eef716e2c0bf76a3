package shell

import (
	"fmt"
	"net/url"
	"path"
	"regexp"
	"strings"

	"mvdan.cc/sh/v3/syntax"

	"github.com/remit-exec/remit/internal/lib/plain"
	"github.com/remit-exec/remit/internal/lib/redact"
	"github.com/remit-exec/remit/policies"
)

var (
	// notFiles can be read and written without any file's content being seen or changed.
	notFiles = regexp.MustCompile(`^/dev/(null|zero|full|u?random|tty|stdin|stdout|stderr|fd/\d+)$`)
	socket   = regexp.MustCompile(`^/dev/(?:tcp|udp)/([^/]+)/`)
	environ  = regexp.MustCompile(`^/proc/[^/]+/environ$`)
)

// use notes a use of a path, and returns what reading it yields.
func (s *state) use(w word, use policies.FileUse) stream {
	if w.text == "" {
		return stream{}
	}
	changes := use.Action == policies.ActionWrite || use.Action == policies.ActionRemove ||
		use.Action == policies.ActionTouch
	if w.whole != "" && changes && use.Action != policies.ActionWrite {
		w = literal(w.whole)
		use.Recursive = true
	}
	w = w.under(s.dir)
	if !s.chargeWords([]word{w}, yielded) {
		return stream{opaque: true}
	}
	content, written := s.written[w.text]
	if strings.HasPrefix(w.text, "/dev/") && notFiles.MatchString(w.text) {
		return content
	}
	use.Path = plain.Cut(redact.Token(w.text), 4096)
	use.Pattern = redact.Token(w.regexp())
	use.Recursive = use.Recursive || changes && strings.Contains(w.glob, "/**/")
	if w.unsure && use.Action != policies.ActionMention {
		s.unknown(policies.UnknownPath, w.shown)
	}
	if s.admitFact(len(s.Files), maxFiles, "files", use.Path, string(use.Action), fmt.Sprint(use.Recursive, use.Redirect, use.Moved)) {
		s.Files = append(s.Files, use)
	}
	switch {
	case changes && use.Recursive:
		s.mayWriteIn(Fixed(use))
	case changes:
		s.mayWriteIn(path.Dir(Fixed(use)))
	}
	if use.Action == policies.ActionWrite {
		s.written[w.text] = stream{opaque: true, taint: content.taint}
	}
	content.opaque = content.opaque || !written
	content.taint = content.taint.plus(taint{
		files:       []policies.FileUse{use},
		environment: strings.HasPrefix(w.text, "/proc/") && environ.MatchString(w.text),
	})
	return content
}

// writeTo notes that a stream goes into a file, or to a host.
func (s *state) writeTo(to word, content stream, appends bool) {
	if host := socket.FindStringSubmatch(to.text); host != nil {
		s.send("/dev/tcp", host[1:], content.taint)
		return
	}
	name := to.under(s.dir).text
	if old, written := s.written[name]; appends {
		content = old.then(content)
		content.opaque = content.opaque || !written
	}
	if !notFiles.MatchString(name) {
		s.written[name] = content
	}
}

type target struct {
	to      word
	appends bool
}

// redirect notes a statement's redirections, and returns its input and where its output goes.
func (s *state) redirect(redirects []*syntax.Redirect, in stream) (_ stream, targets []target) {
	for _, r := range redirects {
		switch r.Op {
		case syntax.Hdoc, syntax.DashHdoc:
			body := s.one(r.Hdoc, document)
			if r.Hdoc != nil && (r.Word.Lit() == "" || strings.Contains(r.Word.Lit(), `\`)) { // its word is quoted
				body = literal(r.Hdoc.Lit())
			}
			in = stream{items: []word{body}, taint: body.taint}
			continue
		case syntax.WordHdoc:
			body := s.one(r.Word, single)
			in = stream{items: []word{body}, taint: body.taint}
			continue
		}
		to := s.one(r.Word, bare)
		switch {
		case (r.Op == syntax.DplIn || r.Op == syntax.DplOut) && strings.Trim(to.text, "0123456789-") == "":
		case strings.HasPrefix(to.text, "/dev/") && socket.MatchString(to.text):
			s.unknown(policies.UnknownProgram, "the shell connects to "+to.shown)
			targets = append(targets, target{to: to})
		case r.Op == syntax.RdrIn:
			in = s.use(to, policies.FileUse{Action: policies.ActionRead, Redirect: true})
		default:
			name := to.under(s.dir).text
			before, written := s.written[name]
			s.use(to, policies.FileUse{Action: policies.ActionWrite, Redirect: true})
			if written {
				s.written[name] = before // for an append
			}
			if r.N == nil || r.N.Value == "1" {
				targets = append(targets, target{to, r.Op == syntax.AppOut || r.Op == syntax.AppAll})
			}
		}
	}
	return in, targets
}

// send notes what flows to the network.
func (s *state) send(program string, hosts []string, t taint) {
	send := policies.Send{
		Program: program, Hosts: union([]string{}, hosts), Environment: t.environment,
		Variables: union([]string{}, t.variables), Files: union([]policies.FileUse{}, t.files),
	}
	if s.admitFact(len(s.Sends), maxSends, "network commands", fmt.Sprint(send)) {
		s.Sends = append(s.Sends, send)
	}
}

var (
	hostName = regexp.MustCompile(`^[\w.:-]+$`)
	// remotePath is as scp, rsync and git write it.
	remotePath = regexp.MustCompile(`^[^/\s]+:`)
)

// hostOf returns the host in a URL or in [user@]host[:more], if it is known.
func hostOf(w word) []string {
	text := w.text
	if _, rest, found := strings.Cut(text, "://"); found {
		text = rest
	}
	text = text[:strings.IndexAny(text+"/", "/?#")]
	text = text[strings.LastIndexByte(text, '@')+1:]
	if u, err := url.Parse("//" + text); err == nil {
		text = u.Hostname()
	} else {
		text, _, _ = strings.Cut(text, ":")
	}
	// A supplied value may be a secret, even here.
	if len(text) > 253 || !hostName.MatchString(text) || strings.Trim(text, "0123456789") == "" ||
		!strings.Contains(w.shown, text) {
		return nil
	}
	return []string{strings.ToLower(text)}
}
