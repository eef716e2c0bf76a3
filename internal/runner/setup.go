//go:build linux || darwin

package runner

import (
	"cmp"
	"errors"
	"os"
	"path/filepath"
	"slices"

	"github.com/remit-exec/remit/devicelink"
	"github.com/remit-exec/remit/internal/domain/layout"
)

// setUp gives later commands what the session has now, in place of what it had.
func (s *Sandbox) setUp(setup *devicelink.Setup) error {
	s.session.mu.Lock()
	defer s.session.mu.Unlock()
	s.session.sessionEnv = slices.Concat(trustVariables(), setup.Env)
	s.host.Forward(setup.Forwards)
	var err error
	for _, file := range slices.Concat(setup.Files, trustFiles(setup)) {
		err = errors.Join(err, replace(s.host.Root.Locate(file.Path), []byte(file.Text)))
	}
	if setup.OwnStores == nil {
		s.session.javaOptions = ""
		return err
	}
	return errors.Join(err, s.trustInJava(), s.trustInNSS(cmp.Or(getenv(setup.Env, "HOME"), layout.Home), setup.OwnStores.NSS))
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
