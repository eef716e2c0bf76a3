package confinement

import (
	"errors"
	"maps"
	"path/filepath"
	"slices"
	"strings"

	"github.com/remit-exec/remit/devicelink"
)

// sweeper looks through the folders for what no mount can guard against, since it was not there at the start.
type sweeper struct {
	plan *plan
	// start is the survey on which the guards were chosen, and known holds the paths that it has found.
	start *survey
	known map[string]bool
	// guarded holds the guarded paths in each work tree, and staged what git's index had for them at the start.
	guarded map[string][]string
	staged  map[string]string
	keeper  keeper
}

// keeper acts on what a sweep finds.
type keeper interface {
	setAside(path string) error
	notify(Notice)
}

func newSweeper(p *plan, start *survey, guards map[string]treatment, k keeper) *sweeper {
	s := &sweeper{plan: p, start: start, keeper: k, known: map[string]bool{}, guarded: map[string][]string{}}
	settings := slices.Concat(start.settings[devicelink.GuardSettings], start.settings[devicelink.GuardGit])
	for _, path := range slices.Concat(start.gitDirs, start.dotGits, start.secrets, settings) {
		s.known[path] = true
	}
	for path := range guards {
		for dir := filepath.Dir(path); p.isWritable(dir) && !s.known[dir]; dir = filepath.Dir(dir) {
			if s.known[filepath.Join(dir, ".git")] {
				s.guarded[dir] = append(s.guarded[dir], path)
				break
			}
		}
	}
	s.staged = s.readIndexes()
	return s
}

// sweep disarms the repositories and the settings that have appeared, and tells of new secrets.
func (s *sweeper) sweep() error {
	found, err := surveyFolders(s.plan.Folders)
	if err != nil {
		return err
	}
	if s.plan.guards(devicelink.GuardGit) {
		err = vetting{plan: s.plan, known: maps.Clone(s.known), setAside: s.keeper.setAside}.vet(found)
	}
	for guard, paths := range found.settings {
		for _, path := range s.newAmong(paths, guard) {
			err = errors.Join(err, s.disarm(path))
		}
	}
	// A command may have made the file for its own use, and nothing tells who has. So it is not hidden.
	for _, path := range s.newAmong(found.secrets, devicelink.GuardSecrets) {
		s.keeper.notify(Notice{Kind: NewSecret, Path: path})
	}
	for _, gitDir := range s.start.gitDirs {
		if s.plan.isWritable(gitDir) && isDir(gitDir) && !slices.Contains(found.gitDirs, gitDir) {
			s.keeper.notify(Notice{Kind: RepositoryLost, Path: gitDir})
		}
	}
	return err
}

func (s *sweeper) newAmong(paths []string, guard devicelink.Guard) []string {
	return slices.DeleteFunc(paths, func(path string) bool {
		return s.known[path] || !s.plan.guards(guard) || strings.Contains(path, asideMark)
	})
}

// disarm sets aside new settings in a folder where the owner may already be working. A new folder keeps its settings,
// as a clone or a project's template needs, and the owner is told.
func (s *sweeper) disarm(path string) error {
	switch {
	case !s.plan.isWritable(path):
	case s.start.ownFolders[filepath.Dir(path)]:
		return s.keeper.setAside(path)
	default:
		s.keeper.notify(Notice{Kind: NewSettings, Path: path})
	}
	return nil
}

// compareIndexes tells of each guarded file that git has in another version by now. A checkout cannot write such a file,
// but goes on, and the next `git commit -a` takes the old version back in.
func (s *sweeper) compareIndexes() {
	now := s.readIndexes()
	both := maps.Clone(now)
	maps.Copy(both, s.staged)
	for _, path := range slices.Sorted(maps.Keys(both)) {
		if now[path] != s.staged[path] {
			s.keeper.notify(Notice{Kind: Restaged, Path: path})
		}
	}
}

// readIndexes returns the mode and the object that git has staged for each file at a guarded path.
func (s *sweeper) readIndexes() map[string]string {
	staged := map[string]string{}
	for workTree, paths := range s.guarded {
		// A repository that git cannot read has nothing staged.
		listing, _ := git(workTree, nil, append([]string{"--literal-pathspecs", "ls-files", "--stage", "-z", "--"}, paths...)...)
		for line := range strings.SplitSeq(string(listing), "\x00") {
			if object, name, found := strings.Cut(line, "\t"); found {
				staged[filepath.Join(workTree, name)] = object
			}
		}
	}
	return staged
}
