//go:build linux

package snapshot

import (
	"fmt"
	"testing"
)

func TestUndoBringsBackBranchesAndStashes(t *testing.T) {
	const refs = "git for-each-ref --format='%(refname:short) %(subject)' refs/heads; git stash list --format=%s; cat file; git fsck --no-dangling"
	for _, packing := range []string{"", "git gc -q"} {
		d := newDesk(t)
		d.sh(`git config --global user.name a; git config --global user.email a@example.com; git init -q -b main
			echo 1 >file; git add file; git commit -qm one; git checkout -qb fix/a; git commit -qm a --allow-empty; git checkout -q main
			echo 2 >file; git commit -qam two; for name in old new; do echo $name >file; git stash -qm $name; done; ` + packing)
		before := d.sh(refs)
		d.turn("drop", "git branch -qD fix/a; git stash clear; git reset -q --hard HEAD~")
		d.undone("drop")
		d.equal(d.sh(refs), before)

		d.turn("commit", "echo 3 >file; git commit -qam three; git branch kept")
		d.undone("commit")
		d.equal(d.sh("git log -1 --format=%s kept; git log -1 --format=%s"), "three three")

		d.turn("locked", "git branch -qD kept")
		d.sh("mkdir -p .git/refs/heads; touch .git/refs/heads/kept.lock")
		d.equal(fmt.Sprint(len(d.undone("locked").NotCovered), d.sh("rm .git/refs/heads/kept.lock; ls .git/logs/refs/heads")), "1fix main")

		d.turn("prune", "git branch -qD fix/a; git reflog expire --expire=now --all; git gc -q --prune=now")
		left := fmt.Sprint(d.undone("prune").NotCovered)
		d.equal(left, fmt.Sprintf("[{%s/.git/refs/heads/fix/a git has pruned its commit} {%[1]s/.git/refs/stash git has pruned its commit}]", d.work))
		d.sh("git fsck")
	}
}
