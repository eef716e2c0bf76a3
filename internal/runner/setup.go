//go:build linux || darwin

package runner

import (
	"cmp"
	"errors"
	"os"
	"path/filepath"
	"slices"
	"strings"

	"github.com/remit-exec/remit/devicelink"
	"github.com/remit-exec/remit/internal/domain/layout"
)

// setUp gives later commands what the session has now, in place of what it had.
func (s *Session) setUp(setup *devicelink.Setup) error {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.sessionEnv = slices.Concat(trustVariables(), setup.Env)
	s.Forward(setup.Forwards)
	var err error
	for _, file := range slices.Concat(setup.Files, trustFiles(setup)) {
		err = errors.Join(err, replace(s.Root.Locate(file.Path), []byte(file.Text)))
	}
	s.javaOptions = ""
	if setup.OwnStores != nil {
		home := cmp.Or(getenv(setup.Env, "HOME"), getenv(s.env, "HOME"), layout.Home)
		err = errors.Join(err, s.trustInJava(), s.trustInNSS(home, setup.OwnStores.NSS))
	}
	if s.EnvFile != "" {
		env := withJavaOptions(mergeEnv(s.env, s.sessionEnv), s.javaOptions)
		err = errors.Join(err, replace(s.EnvFile, []byte(strings.Join(env, "\x00"))))
	}
	return err
}

// replace writes a file that commands may be reading. It need not survive a crash, so it is not synced.
func replace(path string, content []byte) error {
	temp, err := os.CreateTemp(filepath.Dir(path), ".new-")
	if err != nil {
		return err
	}
	defer os.Remove(temp.Name())
	_, err = temp.Write(content)
	err = errors.Join(err, temp.Close())
	if err != nil {
		return err
	}
	return os.Rename(temp.Name(), path)
}
