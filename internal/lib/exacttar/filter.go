package exacttar

import (
	"archive/tar"
	"errors"
	"io"

	"github.com/remit-exec/remit/internal/lib/tree"
)

// CopyWithout copies an archive, less one folder and all that is in it. It must be the archive's last folder, or a hard
// link in a later one could lose its file.
func CopyWithout(w io.Writer, r io.Reader, folder string) error {
	from, to := tar.NewReader(r), tar.NewWriter(w)
	for {
		header, err := from.Next()
		if errors.Is(err, io.EOF) {
			break
		}
		if err != nil {
			return asMalformed(err)
		}
		if tree.Within(folder, header.Name) {
			continue
		}
		header.Format = tar.FormatPAX // which alone keeps times to the nanosecond
		if err := to.WriteHeader(header); err != nil {
			return err
		}
		if _, err := io.Copy(to, from); err != nil {
			return asMalformed(err)
		}
	}
	if _, err := io.Copy(io.Discard, r); err != nil { // a reader may know only at its end that it was damaged
		return err
	}
	return to.Close()
}
