//go:build linux || darwin

package inprocess

import (
	"bufio"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"net"
	"net/http"
	"os"
	"path"
	"slices"
	"strconv"
	"strings"
	"time"

	"github.com/remit-exec/remit/internal/domain/layout"
	"github.com/remit-exec/remit/internal/lib/duplex"
)

var errUsage = errors.New("this stand-in does not take these arguments")

// usualPrograms are on every machine, besides the shell's builtins such as echo, printf and test.
func usualPrograms() map[string]Program {
	return map[string]Program{
		"sh":       sh,
		"sleep":    sleep,
		"cat":      cat,
		"seq":      seq,
		"ls":       ls,
		"touch":    eachFile(touch),
		"mkdir":    eachFile(func(files *os.Root, name string) error { return files.MkdirAll(name, 0o755) }),
		"rm":       eachFile((*os.Root).RemoveAll),
		"hostname": func(p *Process) error { return p.println(p.Machine.Hostname) },
		"whoami":   func(p *Process) error { return p.println(layout.User) },
		"stty":     func(p *Process) error { return p.println(p.terminal.String()) },
		"curl":     curl,
		"nc":       nc,
		"listen":   listen,
	}
}

func (p *Process) println(text string) error {
	_, err := fmt.Fprintln(p.Stdout, text)
	return err
}

// operands returns the arguments that are not flags.
func (p *Process) operands() []string {
	return slices.DeleteFunc(slices.Clone(p.Args[1:]), func(arg string) bool { return strings.HasPrefix(arg, "-") })
}

func (p *Process) list(dir string) ([]fs.DirEntry, error) {
	return fs.ReadDir(p.Machine.files.FS(), path.Clean(p.file(dir)))
}

// sleep SECONDS
func sleep(p *Process) error {
	duration, err := time.ParseDuration(strings.Join(p.Args[1:], "") + "s")
	if err != nil {
		return err
	}
	select {
	case <-time.After(duration):
		return nil
	case <-p.ctx.Done():
		return p.ctx.Err()
	}
}

// cat [FILE...]
func cat(p *Process) error {
	if len(p.Args) == 1 {
		_, err := io.Copy(p.Stdout, p.Stdin)
		return err
	}
	for _, name := range p.Args[1:] {
		text, err := p.Machine.files.ReadFile(p.file(name))
		if err == nil {
			_, err = p.Stdout.Write(text)
		}
		if err != nil {
			return err
		}
	}
	return nil
}

// seq [FIRST] LAST
func seq(p *Process) error {
	bounds := []int{1}
	for _, arg := range p.Args[1:] {
		n, err := strconv.Atoi(arg)
		if err != nil {
			return err
		}
		bounds = append(bounds, n)
	}
	if len(bounds) < 2 || len(bounds) > 3 {
		return errUsage
	}
	out := bufio.NewWriterSize(p.Stdout, 64<<10)
	for n := bounds[len(bounds)-2]; n <= bounds[len(bounds)-1]; n++ {
		if _, err := out.WriteString(strconv.Itoa(n) + "\n"); err != nil {
			return err
		}
	}
	return out.Flush()
}

// ls [-A] [FOLDER]
func ls(p *Process) error {
	entries, err := p.list(path.Join(p.operands()...))
	for _, entry := range entries {
		if !strings.HasPrefix(entry.Name(), ".") || slices.Contains(p.Args, "-A") {
			err = errors.Join(err, p.println(entry.Name()))
		}
	}
	return err
}

// eachFile returns a program that ignores its flags, and does something to each of its other arguments.
func eachFile(do func(files *os.Root, name string) error) Program {
	return func(p *Process) (err error) {
		for _, name := range p.operands() {
			err = errors.Join(err, do(p.Machine.files, p.file(name)))
		}
		return err
	}
}

func touch(files *os.Root, name string) error {
	f, err := files.OpenFile(name, os.O_WRONLY|os.O_CREATE, 0o644)
	if err != nil {
		return err
	}
	return f.Close()
}

// nc [-N] HOST PORT sends stdin and prints the answer, and fails if there is none. With -N it ends its own side of the
// connection after stdin.
func nc(p *Process) error {
	operands := p.operands()
	if len(operands) != 2 {
		return errUsage
	}
	conn, err := p.Dial(net.JoinHostPort(operands[0], operands[1]))
	if err != nil {
		return err
	}
	defer conn.Close()
	go func() {
		_, _ = io.Copy(conn, p.Stdin) // a failure shows in the answer
		if slices.Contains(p.Args, "-N") {
			_ = duplex.CloseWrite(conn)
		}
	}()
	received, err := io.Copy(p.Stdout, conn)
	if err == nil && received == 0 {
		return errors.New("closed with no answer")
	}
	return err
}

// listen PORT prints "up", and then serves that port of the machine's loopback with [Echo].
func listen(p *Process) error { return p.listen(Echo) }

// WebServer returns a program that serves HTTP at the port that is its argument, and prints "up".
func WebServer(handler http.Handler) Program {
	return func(p *Process) error {
		server := &http.Server{Handler: handler, ReadHeaderTimeout: time.Minute}
		defer server.Close()
		return p.listen(func(listener net.Listener) { _ = server.Serve(listener) })
	}
}

func (p *Process) listen(serve func(net.Listener)) error {
	listener, err := p.Machine.loopback.Listen(p.ctx, "tcp", "127.0.0.1:"+strings.Join(p.Args[1:], ""))
	if err != nil {
		return err
	}
	defer listener.Close()
	go serve(listener)
	if err := p.println("up"); err != nil {
		return err
	}
	<-p.ctx.Done()
	return p.ctx.Err()
}

// Echo greets each connection with a line "hello", and then sends back what it gets until that ends.
func Echo(listener net.Listener) {
	for {
		conn, err := listener.Accept()
		if err != nil {
			return
		}
		go func() {
			defer conn.Close()
			_, _ = io.Copy(conn, io.MultiReader(strings.NewReader("hello\n"), conn))
		}()
	}
}
