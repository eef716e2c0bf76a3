// Command remit is the broker and its command line.
package main

import (
	"os"
	"runtime/debug"

	"github.com/remit-exec/remit/internal/cli"
)

func main() {
	// The live heap is small, so by default a stream of output would be collected all the time.
	if os.Getenv("GOGC") == "" {
		debug.SetGCPercent(250)
	}
	os.Exit(cli.Main(os.Args[1:]))
}
