package e2b

import (
	"cmp"
	"compress/gzip"
	"errors"
	"io"
	"mime"
	"net/http"
	"path"
	"strings"

	"github.com/remit-exec/remit/client"
	"github.com/remit-exec/remit/internal/domain/fault"
	"github.com/remit-exec/remit/internal/service/files"
)

const maxUploads = 10_000

// formEscapes undoes all that a form does to a file's name.
var formEscapes = strings.NewReplacer("%22", `"`, "%0A", "\n", "%0D", "\r")

func (d *Door) download(c call) error {
	file := c.at(c.r.URL.Query().Get("path"))
	// A browser that follows a signed URL must not show the file, since this is the console's origin too.
	c.w.Header().Set("Content-Type", "application/octet-stream")
	c.w.Header().Set("Content-Disposition", mime.FormatMediaType("attachment", map[string]string{"filename": path.Base(file.Path)}))
	return d.cfg.Files.Read(c.r.Context(), c.who, file, c.w)
}

type written struct {
	Name string          `json:"name"`
	Type client.FileType `json:"type"`
	Path string          `json:"path"`

	Metadata files.Metadata `json:"metadata,omitempty"`
}

// maxMetadata is about what ext4 holds for one file.
const maxMetadata = 3 << 10

// metadataIn returns what an upload's headers say of its files. As at E2B, the names are in lower case.
func metadataIn(header http.Header) (files.Metadata, error) {
	metadata := files.Metadata{}
	for name := range header {
		if key, is := strings.CutPrefix(strings.ToLower(name), "x-metadata-"); is {
			metadata[key] = header.Get(name)
		}
	}
	if metadataSize(metadata) > maxMetadata {
		return nil, fault.New(client.CodeTooLarge, "a file's metadata can be up to %d KiB", maxMetadata>>10)
	}
	return metadata, nil
}

func metadataSize(metadata files.Metadata) (bytes int) {
	const overhead = 32
	for name, value := range metadata {
		bytes += len(name) + len(value) + overhead
	}
	return bytes
}

// upload takes one file as the body, or several as a form. Each is written whole or not at all.
func (d *Door) upload(c call) error {
	done := []written{}
	target := c.r.URL.Query().Get("path")
	metadata, err := metadataIn(c.r.Header)
	if err != nil {
		return err
	}
	forRoot, err := c.ownedByRoot()
	if err != nil {
		return err
	}
	write := func(name string, body io.Reader) error {
		if name == "" || len(done) == maxUploads {
			return fault.Invalid("each file needs a path, and a call takes up to %d", maxUploads)
		}
		file, err := d.cfg.Files.WriteEntry(c.r.Context(), c.who, c.at(name), files.Marks{Metadata: metadata, ForRoot: forRoot}, body)
		if err != nil {
			return err
		}
		if len(file.Metadata) < len(metadata) {
			return unsupported("keep metadata on a device whose runner is this old", "The file is written. Update the runner.")
		}
		done = append(done, written{file.Name, client.TypeFile, c.resolve(name), file.Metadata})
		return nil
	}
	if form, notForm := c.r.MultipartReader(); notForm == nil {
		for err == nil {
			part, end := form.NextPart()
			if end == io.EOF { // a wrapped one is a form that was cut short.
				break
			}
			if end != nil {
				return fault.Invalid("the form: %.200s", end)
			}
			_, about, _ := mime.ParseMediaType(part.Header.Get("Content-Disposition")) // FileName would drop the folders
			err = write(cmp.Or(target, formEscapes.Replace(about["filename"])), malformed{part})
		}
	} else if c.r.Header.Get("Content-Encoding") != "gzip" {
		err = write(target, c.r.Body)
	} else if unzipped, bad := gzip.NewReader(c.r.Body); bad == nil {
		err = write(target, malformed{unzipped})
	} else {
		err = fault.Invalid("the body: %v", bad)
	}
	if err != nil {
		return err
	}
	return c.answer(http.StatusOK, done)
}

// malformed makes a reader's failures the caller's.
type malformed struct{ io.Reader }

func (m malformed) Read(p []byte) (int, error) {
	n, err := m.Reader.Read(p)
	if err != nil && !errors.Is(err, io.EOF) {
		err = fault.Invalid("the body: %.200s", err)
	}
	return n, err
}
