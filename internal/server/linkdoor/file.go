package linkdoor

import (
	"cmp"
	"mime"
	"net/http"
	"path"

	"github.com/remit-exec/remit/client"
	"github.com/remit-exec/remit/internal/domain/fault"
	"github.com/remit-exec/remit/internal/service/links"
)

func serveFile(w http.ResponseWriter, r *http.Request, link *links.Link, visit *links.Visit) error {
	name := link.FileName()
	isRead := r.Method == http.MethodGet || r.Method == http.MethodHead
	if !isRead || (r.URL.Path != "/" && r.URL.Path != "/"+name) {
		return fault.WithHint(fault.New(client.CodeNotFound, "this link leads to one file"), "Open it as it was given.")
	}
	file := &fileResponse{w: w, name: name}
	err := visit.Read(r.Context(), file)
	switch {
	case err == nil:
		file.begin() // an empty file has not begun
	case file.begun:
		panic(http.ErrAbortHandler) // so that the browser does not take a part for the whole
	}
	return err
}

// fileResponse sets a file's headers only with its first byte, since an error before that needs others.
type fileResponse struct {
	w     http.ResponseWriter
	name  string
	begun bool
}

func (f *fileResponse) begin() {
	if f.begun {
		return
	}
	f.begun = true
	header := f.w.Header()
	protect(header)
	header.Set("Content-Type", cmp.Or(mime.TypeByExtension(path.Ext(f.name)), "application/octet-stream"))
	header.Set("Content-Disposition", mime.FormatMediaType("inline", map[string]string{"filename": f.name}))
	header.Set("X-Content-Type-Options", "nosniff")
	header.Set("Cache-Control", "no-store")
}

func (f *fileResponse) Write(p []byte) (int, error) {
	f.begin()
	return f.w.Write(p)
}
