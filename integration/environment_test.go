//go:build linux

package integration

import (
	"path/filepath"
	"testing"

	"github.com/remit-exec/remit/internal/testengine"
	"github.com/remit-exec/remit/internal/testengine/drive"
)

func TestASessionHasItsImagesFilesAndItsSetups(t *testing.T) {
	test := func(t *testing.T, e engine) {
		s := serve(t, e)
		profile := "image: " + testengine.Registry(t).Project
		s.profile(profile)
		ses := drive.Open(t, s.Client, "default")
		equal(t, "the image's files", ses.Sh("echo more >>main.c; cat src/main.c ~/.profile"), "source\nmore\nprofile")
		ses.Sh("rm main.c ~/.profile")
		ses.Pause()
		s.profile(profile + `, limits: {disk: 1Gi}, setup: ["cp main.c built"]`) // so that it wakes by way of an archive
		equal(t, "what was deleted, after a waking", ses.Sh("ls -A . ~ | grep -c -e main.c -e profile -e built || true"), "0")
		equal(t, "a prepared session's", drive.Open(t, s.Client, "default").Sh("cat built ~/.profile"), "source\nprofile")
	}
	onEachRuntime(t, test)
}

func TestGlobalInstallsGoToTheHome(t *testing.T) {
	testengine.Require(t, "npm", "pip3")
	s := serve(t, engineFor(t, "bubblewrap"))
	ses := drive.Open(t, s.Client, "default")
	ses.Put("js/package.json", `{"name": "from-npm", "version": "1.0.0", "bin": "main.js"}`)
	ses.Put("js/main.js", "#!/usr/bin/env node\nconsole.log('npm')")
	ses.Put("py/from_pip.py", "def main(): print('pip')")
	ses.Put("py/from_pip-1.dist-info/METADATA", "Metadata-Version: 2.1\nName: from-pip\nVersion: 1\n")
	ses.Put("py/from_pip-1.dist-info/WHEEL", "Wheel-Version: 1.0\nRoot-Is-Purelib: true\nTag: py3-none-any\n")
	ses.Put("py/from_pip-1.dist-info/entry_points.txt", "[console_scripts]\nfrom-pip = from_pip:main\n")
	ses.Put("py/from_pip-1.dist-info/RECORD", "")
	ses.Sh(`npm pack ./js && npm install --global --offline from-npm-1.0.0.tgz
		cd py && python3 -m zipfile -c ../from_pip-1-py3-none-any.whl * && pip3 install --no-index ../*.whl`)
	equal(t, "the programs, in a fork", ses.Fork().Sh("from-npm; from-pip"), "npm\npip")
}

func TestABrokerForOneJobRunsTheSetupInItsSession(t *testing.T) {
	remit, _ := local(t, engineFor(t, "bubblewrap"))
	profile := func(setup string) string {
		return write(t, filepath.Join(t.TempDir(), "profile.yaml"), "{kind: Profile, name: default, scope: default, setup: "+setup+"}")
	}
	good := profile(`["echo prepared >file"]`)
	equal(t, "its file", remit.run(0, "run", "-f", good, "--", "cat", "file").stdout, "prepared\n")
	contains(t, remit.run(125, "run", "-f", good, "-v", t.TempDir()+":/workspace", "--", "true").stderr, "would run in its mounts")
	contains(t, remit.run(125, "run", "-f", profile(`["exit 3"]`), "--", "true").stderr, "setup_failed", "status 3")
}
