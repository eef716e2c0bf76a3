package hostimage

import (
	"bytes"
	"context"
	"crypto/md5"
	"crypto/sha256"
	"encoding/hex"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
)

// packageDatabases are the files that change whenever a package does.
var packageDatabases = []string{
	"/var/lib/dpkg/status", "/var/lib/rpm/rpmdb.sqlite", "/var/lib/rpm/Packages",
	"/usr/lib/sysimage/rpm/rpmdb.sqlite", "/usr/lib/sysimage/rpm/Packages.db",
}

// shipment is what the machine's packages have shipped.
type shipment struct {
	// digests holds the MD5 or SHA-256 of each file, in hex. Where a file was shipped to does not matter, since many are
	// copied into /etc from a template.
	digests map[string]bool
	// paths holds the files and folders beneath /etc.
	paths map[string]bool
}

func newShipment() shipment { return shipment{digests: map[string]bool{}, paths: map[string]bool{}} }

func readShipment(ctx context.Context) (shipment, error) {
	shipped := newShipment()
	for _, query := range [][]string{
		{"dpkg-query", "--show", "--showformat", "${Conffiles}\n"},
		{"rpm", "--query", "--all", "--queryformat", "[%{FILEDIGESTS} %{FILENAMES}\n]"},
	} {
		if _, err := exec.LookPath(query[0]); err != nil {
			continue
		}
		listing, err := exec.CommandContext(ctx, query[0], query[1:]...).Output()
		if err != nil {
			return shipment{}, fmt.Errorf("asking %s which files its packages have: %w", query[0], err)
		}
		shipped.add(listing)
	}
	digestFiles, _ := filepath.Glob("/var/lib/dpkg/info/*.md5sums")
	pathFiles, _ := filepath.Glob("/var/lib/dpkg/info/*.list")
	for _, path := range slices.Concat(digestFiles, pathFiles) {
		listing, _ := os.ReadFile(path)
		shipped.add(listing)
	}
	return shipped, nil
}

// add takes the words of a listing that can be a digest, or a path beneath /etc.
func (s shipment) add(listing []byte) {
	for word := range bytes.FieldsSeq(listing) {
		switch {
		case bytes.HasPrefix(word, []byte("/etc/")):
			s.paths[string(word)] = true
		case (len(word) == 2*md5.Size || len(word) == 2*sha256.Size) && !bytes.ContainsRune(word, '/'):
			s.digests[string(word)] = true
		}
	}
}

func (s shipment) hasFile(content []byte) bool {
	byMD5, bySHA256 := md5.Sum(content), sha256.Sum256(content)
	return s.digests[hex.EncodeToString(byMD5[:])] || s.digests[hex.EncodeToString(bySHA256[:])]
}
