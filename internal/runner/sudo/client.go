//go:build linux

package sudo

import (
	"encoding/json"
	"errors"
	"fmt"
	"net"
	"os"
	"os/signal"
	"syscall"

	"github.com/remit-exec/remit/internal/domain/layout"
	"github.com/remit-exec/remit/internal/lib/unixconn"
	"github.com/remit-exec/remit/internal/runner/process"
)

// Main is the command sudo. It returns the status to exit with.
func Main(args []string) int {
	launch, err := parse(args)
	if errors.Is(err, errNothingToRun) {
		return 0
	}
	var status syscall.WaitStatus
	if err == nil {
		status, err = run(launch)
	}
	switch {
	case err != nil:
		fmt.Fprintln(os.Stderr, "sudo:", err)
		return 1
	case status.Signaled():
		return 128 + int(status.Signal())
	}
	return status.ExitStatus()
}

func run(launch process.Launch) (syscall.WaitStatus, error) {
	conn, err := net.DialUnix("unix", nil, &net.UnixAddr{Name: layout.SudoSocket})
	if err != nil {
		return 0, errors.New("this is no sandbox whose profile has `root: true`")
	}
	defer conn.Close()
	signals := make(chan os.Signal, 8)
	signal.Notify(signals, syscall.SIGINT, syscall.SIGQUIT, syscall.SIGTERM, syscall.SIGUSR1, syscall.SIGUSR2, syscall.SIGWINCH)
	if !signal.Ignored(syscall.SIGHUP) { // as it is under nohup
		signal.Notify(signals, syscall.SIGHUP)
	}
	messages := json.NewEncoder(conn)
	if err := unixconn.Send(conn, []byte{0}, os.Stdin, os.Stdout, os.Stderr); err != nil {
		return 0, err
	}
	if err := messages.Encode(launch); err != nil {
		return 0, err
	}
	go func() {
		for received := range signals {
			_ = messages.Encode(received) // if that fails, so does the reading of the result
		}
	}()
	var ended result
	if err := json.NewDecoder(conn).Decode(&ended); err != nil {
		return 0, fmt.Errorf("the sandbox's runner did not answer: %w", err)
	}
	if ended.Error != "" {
		return 0, fmt.Errorf("%s: %s", launch.Argv[0], ended.Error)
	}
	return ended.Status, nil
}
