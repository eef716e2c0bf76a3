// Package githttp reads what policy needs from git's smart HTTP protocol.
package githttp

import (
	"bytes"
	"compress/gzip"
	"errors"
	"fmt"
	"io"
	"net/http"
	"regexp"
	"slices"
	"strconv"
	"strings"

	"github.com/remit-exec/remit/policies"
)

// maxCommands bounds the list of refs at the start of a push, in bytes: some two thousand.
const maxCommands = 256 << 10

// Request is one step of a fetch or a push.
type Request struct {
	policies.GitRequest
	capabilities []string
	// isBatch says that it is LFS's request for addresses, whose body has the operation.
	isBatch bool
}

var operations = map[string]string{"git-upload-pack": "fetch", "git-receive-pack": "push"}

// Recognise returns the step that a request is, or nil. It is strict, as a server's other pages must
// not get the credential by looking like one. path is decoded and clean.
func Recognise(r *http.Request, path string) *Request {
	for service, operation := range operations {
		repository, matches := strings.CutSuffix(path, "/info/refs")
		matches = matches && r.Method == http.MethodGet && r.URL.RawQuery == "service="+service
		if !matches {
			repository, matches = strings.CutSuffix(path, "/"+service)
			matches = matches && r.Method == http.MethodPost && r.URL.RawQuery == "" &&
				slices.Equal(r.Header.Values("Content-Type"), []string{"application/x-" + service + "-request"})
		}
		if matches && !strings.ContainsAny(repository, ";?#%") {
			return &Request{
				GitRequest: policies.GitRequest{
					Repository: Name(repository),
					Operation:  operation,
					Refs:       []policies.GitRef{},
				},
			}
		}
	}
	return recogniseLFS(r, path)
}

// Name returns the one name for the spellings of a path that hosting services take as the same.
func Name(path string) string {
	return strings.TrimSuffix(strings.TrimSuffix(strings.Trim(strings.ToLower(path), "/"), ".git"), "/")
}

var command = regexp.MustCompile(`^([0-9a-f]{40}|[0-9a-f]{64}) ([0-9a-f]{40}|[0-9a-f]{64}) (refs/[^\x00-\x20]+)$`)

// ReadBody fills in what only the body says: the refs that a push changes, or what LFS is asked for. The body stays whole.
func (g *Request) ReadBody(r *http.Request) (err error) {
	if g.isBatch {
		return g.readBatch(r)
	}
	if g.LFS || g.Operation != "push" || r.Method != http.MethodPost {
		return nil
	}
	var body io.Reader = r.Body
	if encoding := strings.Join(r.Header.Values("Content-Encoding"), ","); encoding == "gzip" {
		// The server gets what was checked, and not another inflater's reading of it.
		body, err = gzip.NewReader(body)
		if err != nil {
			return err
		}
		r.Header.Del("Content-Encoding")
		r.ContentLength = -1
	} else if encoding != "" {
		return fmt.Errorf("its encoding is %.40q", encoding)
	}
	var start bytes.Buffer
	r.Body = struct {
		io.Reader
		io.Closer
	}{io.MultiReader(&start, body), r.Body}
	for lines := io.TeeReader(io.LimitReader(body, maxCommands), &start); ; {
		line, end, err := readPacket(lines)
		if err != nil {
			return errors.New("its list of refs is malformed, or over 256 KiB; push fewer at once")
		}
		if end {
			g.proveFastForwards(io.TeeReader(io.LimitReader(body, maxProof), &start))
			return nil
		}
		line, capabilities, _ := strings.Cut(strings.TrimSuffix(line, "\n"), "\x00")
		g.capabilities = append(g.capabilities, strings.Fields(capabilities)...)
		if parts := command.FindStringSubmatch(line); parts != nil {
			g.Refs = append(g.Refs, policies.GitRef{
				Name:   parts[3],
				Action: action(parts[1], parts[2]),
				Old:    parts[1],
				New:    parts[2],
			})
		} else if !strings.HasPrefix(line, "shallow ") {
			return fmt.Errorf("it has the line %.60q, and only plain, unsigned changes to refs/ can be checked", line)
		}
	}
}

func action(from, to string) string {
	switch {
	case strings.Trim(to, "0") == "":
		return "delete"
	case strings.Trim(from, "0") == "":
		return "create"
	}
	return "update"
}

func readPacket(r io.Reader) (line string, end bool, err error) {
	digits := make([]byte, 4)
	if _, err := io.ReadFull(r, digits); err != nil {
		return "", false, err
	}
	size, err := strconv.ParseUint(string(digits), 16, 16)
	if err != nil || size < 4 {
		if err == nil && size != 0 {
			err = errors.New("an unexpected packet")
		}
		return "", true, err
	}
	text := make([]byte, size-4)
	_, err = io.ReadFull(r, text)
	return string(text), false, err
}

func packet(text string) string { return fmt.Sprintf("%04x%s", len(text)+4, text) }

// Refuse answers in the way in which git shows its user a reason, which is one short line.
func (g *Request) Refuse(w http.ResponseWriter, r *http.Request, status int, reason string) {
	if g.LFS {
		refuseLFS(w, status, reason)
		return
	}
	if !slices.Contains(g.capabilities, "report-status") && !slices.Contains(g.capabilities, "report-status-v2") ||
		len(g.Refs) == 0 {
		http.Error(w, reason, status)
		return
	}
	_, _ = io.Copy(io.Discard, r.Body) // git reads nothing until it has sent its pack
	lines := []string{packet("unpack ok\n")}
	for _, ref := range g.Refs {
		lines = append(lines, packet(fmt.Sprintf("ng %.4000s %s\n", ref.Name, reason)))
	}
	lines = append(lines, "0000")
	if slices.Contains(g.capabilities, "side-band-64k") {
		for i := range lines {
			lines[i] = packet("\x01" + lines[i])
		}
		lines = append(lines, "0000")
	}
	w.Header().Set("Content-Type", "application/x-git-receive-pack-result")
	_, _ = io.WriteString(w, strings.Join(lines, ""))
}

var gitPath = regexp.MustCompile(`(?i)/(git-(receive|upload)-pack|info/refs)\b`)

// Resembles reports whether a server could take a request with the path for git's.
func Resembles(path string) bool { return gitPath.MatchString(path) }
