package disk

import (
	"archive/tar"
	"bytes"
	"context"
	"errors"
	"io"
	"strings"
)

// Search returns the path of a file or a symlink of the copy that holds one of the texts, or "".
func (c *Copy) Search(ctx context.Context, texts []string) (string, error) {
	if len(texts) == 0 {
		return "", nil
	}
	ctx, cancel := context.WithTimeout(ctx, transferWithin)
	defer cancel()
	files, err := c.keeper.read(ctx, c.Row.Content)
	if err != nil {
		return "", explain(ctx, err)
	}
	defer files.Close()
	finder := newFinder(texts)
	buffer := make([]byte, 256<<10)
	for archive := tar.NewReader(files); ; {
		header, err := archive.Next()
		if errors.Is(err, io.EOF) {
			return "", nil
		}
		if err == nil {
			_, err = io.CopyBuffer(finder, io.MultiReader(strings.NewReader(header.Name+" "+header.Linkname+" "), archive), buffer)
		}
		if errors.Is(err, errFound) {
			return "/" + header.Name, nil
		}
		if err != nil {
			return "", explain(ctx, err)
		}
	}
}

var errFound = errors.New("a text was found")

// finder is a writer that fails with errFound once one of its texts has been written to it.
type finder struct {
	texts   [][]byte
	longest int
	// seen ends with what was last written. It keeps enough from before that for a text that spans two writes.
	seen []byte
}

func newFinder(texts []string) *finder {
	f := &finder{}
	for _, text := range texts {
		f.texts = append(f.texts, []byte(text))
		f.longest = max(f.longest, len(text))
	}
	return f
}

func (f *finder) Write(p []byte) (int, error) {
	tail := f.seen[max(0, len(f.seen)-f.longest):]
	f.seen = append(append(f.seen[:0], tail...), p...)
	for _, text := range f.texts {
		if bytes.Contains(f.seen, text) {
			return 0, errFound
		}
	}
	return len(p), nil
}
