//go:build linux || darwin

package daemon

import (
	"os"
	"strings"
	"testing"

	"github.com/remit-exec/remit/internal/testengine/expect"
)

func TestAFollowedLogLosesAndRepeatsNothing(t *testing.T) {
	s := State(t.TempDir())
	path := s.path(journalFile)
	log := s.Log()
	write := func(text string) {
		f := expect.Got(os.OpenFile(path, os.O_WRONLY|os.O_APPEND|os.O_CREATE, 0o600))(t)
		expect.Got(f.WriteString(text))(t)
		expect.OK(t, f.Close())
	}
	read := func() string {
		var all []string
		expect.OK(t, log.ReadNew(func(e Entry) { all = append(all, e.What) }))
		return strings.Join(all, " ")
	}
	expect.Equal(t, "with no log", read(), "")
	write(`{"what": "a"}` + "\n" + `{"what"`)
	expect.Equal(t, "with half a line", read(), "a")
	write(`: "b"}` + "\n")
	expect.OK(t, os.Rename(path, path+".old"))
	write(`{"what": "c"}` + "\n")
	expect.Equal(t, "across a new file", read(), "b c")
	expect.Equal(t, "again", read(), "")
}
