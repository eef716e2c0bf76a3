package githttp

import (
	"bytes"
	"encoding/json"
	"errors"
	"io"
	"net/http"
	"regexp"

	"github.com/remit-exec/remit/policies"
)

// lfsPath matches the requests of Git LFS that stay with the repository. GitLab has its objects under a name of its own.
var lfsPath = regexp.MustCompile(`^(/[^;?#%]+)/(?:info/lfs|gitlab-lfs)/` +
	`(objects/batch|objects/[0-9a-f]{64}(?:/[\w=-]+)?|objects/verify|verify|locks|locks/verify|locks/[\w-]+/unlock)$`)

const (
	lfsType  = "application/vnd.git-lfs+json"
	maxBatch = 1 << 20
)

func recogniseLFS(r *http.Request, path string) *Request {
	parts := lfsPath.FindStringSubmatch(path)
	if parts == nil || (r.Method != http.MethodGet && r.Method != http.MethodPost && r.Method != http.MethodPut) {
		return nil
	}
	step := &Request{GitRequest: policies.GitRequest{Repository: Name(parts[1]), Operation: "push", Refs: []policies.GitRef{}, LFS: true}}
	step.isBatch = parts[2] == "objects/batch" && r.Method == http.MethodPost
	if r.Method == http.MethodGet {
		step.Operation = "fetch"
	}
	return step
}

// readBatch finds whether objects are to be downloaded. The server gets the request as it was understood, so that no second
// key can say otherwise.
func (g *Request) readBatch(r *http.Request) error {
	var batch struct {
		Operation string          `json:"operation"`
		Transfers json.RawMessage `json:"transfers,omitempty"`
		Ref       json.RawMessage `json:"ref,omitempty"`
		Objects   json.RawMessage `json:"objects"`
		HashAlgo  string          `json:"hash_algo,omitempty"`
	}
	if json.NewDecoder(io.LimitReader(r.Body, maxBatch)).Decode(&batch) != nil || r.URL.RawQuery != "" {
		return errors.New("it is no batch of Git LFS, or is over 1 MiB")
	}
	if batch.Operation == "download" {
		g.Operation = "fetch"
	}
	body, err := json.Marshal(batch)
	r.Body, r.ContentLength, r.TransferEncoding = io.NopCloser(bytes.NewReader(body)), int64(len(body)), nil
	return err
}

func refuseLFS(w http.ResponseWriter, status int, reason string) {
	w.Header().Set("Content-Type", lfsType)
	w.WriteHeader(status)
	_ = json.NewEncoder(w).Encode(struct {
		Message string `json:"message"`
	}{reason})
}
