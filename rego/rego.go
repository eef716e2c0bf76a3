// Package rego holds Remit's default policies and the schemas of their inputs.
package rego

import (
	"embed"
	"io/fs"
)

//go:embed remit schemas
var files embed.FS

// Files returns the policies and their tests under remit/, and the schemas under schemas/.
func Files() fs.FS { return files }
