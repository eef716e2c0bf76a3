// Command remit is the broker and its command line.
package main

import (
	"os"

	"github.com/remit-exec/remit/internal/cli"
)

func main() {
	if os.Getenv("GOGC") == "" {
		tuneCollector()
	}
	os.Exit(cli.Main(os.Args[1:]))
}
