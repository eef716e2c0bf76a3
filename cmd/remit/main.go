// Command remit is the broker and its command line.
package main

import (
	"os"
	"runtime/debug"

	"github.com/remit-exec/remit/internal/cli"
)

func main() {
	if os.Getenv("GOGC") == "" {
		tuneCollector(debug.SetMemoryLimit(-1)) // a negative limit only reads the present one
	}
	os.Exit(cli.Main(os.Args[1:]))
}
