package confinement

import (
	"fmt"
	"maps"
	"os"
	"os/exec"
	"slices"
	"strings"
	"testing"

	"github.com/remit-exec/remit/devicelink"
	"github.com/remit-exec/remit/internal/lib/tree"
	"github.com/remit-exec/remit/internal/testengine/expect"
)

// made runs shell text in a new folder, and returns that.
func made(t *testing.T, script string) string {
	t.Helper()
	dir := tree.Resolve(t.TempDir())
	run(t, dir, script)
	return dir
}

func run(t *testing.T, dir, script string) string {
	t.Helper()
	cmd := exec.CommandContext(t.Context(), "bash", "-ec", script)
	cmd.Dir = dir
	cmd.Env = []string{"PATH=" + os.Getenv("PATH"), "HOME=" + dir}
	output, err := cmd.CombinedOutput()
	if err != nil {
		t.Fatalf("%s: %v\n%s", script, err, output)
	}
	return strings.TrimSpace(string(output))
}

func planOf(dir string) *plan { return &plan{Folders: []devicelink.Folder{{Path: dir}}} }

// treated lists the paths in a folder that get a treatment.
func treated(t *testing.T, p *plan, want treatment) string {
	t.Helper()
	guards := expect.Got(chooseGuards(p, expect.Got(surveyFolders(p.Folders))(t)))(t)
	maps.DeleteFunc(guards, func(_ string, has treatment) bool { return has != want })
	return strings.ReplaceAll(strings.Join(slices.Sorted(maps.Keys(guards)), " "), p.Folders[0].Path+"/", "")
}

func TestWhichFilesAreSecret(t *testing.T) {
	dir := made(t, `mkdir -p api/.aws node_modules/x .kube cache; touch .env~ '#.env#' .env-prod .env_local .environment .env .ENV.Local prod.env .env.example .envrc env.go id_rsa id_rsa.pub
		touch api/.aws/credentials node_modules/x/.env .kube/config config cache/CACHEDIR.TAG cache/.env values terraform.tfvars
		echo '-----BEGIN EC PRIVATE KEY-----' >server.key; echo '-----BEGIN CERTIFICATE-----' >ca.pem
		echo '//r/:_authToken=abc' >.npmrc; echo '//r/:_authToken=${TOKEN}' >api/.npmrc; ln -s ../values api/.env`)
	expect.Equal(t, "hidden", treated(t, planOf(dir), hide),
		"#.env# .ENV.Local .env .env-prod .env_local .env~ .kube/config .npmrc api/.aws cache/.env id_rsa prod.env server.key terraform.tfvars values")
	lifted := planOf(dir)
	lifted.Unguarded = []devicelink.Guard{devicelink.GuardSecrets}
	expect.Equal(t, "hidden without the guard", treated(t, lifted, hide), "")
}

func TestWhatGitWouldRunIsProtected(t *testing.T) {
	dir := made(t, `git init -q --template= .; git config core.hooksPath tools/hooks; git config include.path ../team
		mkdir -p tools/real scripts docs/.vscode; ln -s real tools/hooks; touch team scripts/check
		ln -s ../../scripts/check tools/real/pre-commit; ln -s ../../scripts/later tools/real/pre-push; ln -s loop .idea; ln -s .idea loop
		git init -q --template= lib; git -C lib remote add origin https://me:token@example.com/lib`)
	expect.Equal(t, "protected", treated(t, planOf(dir), protect), ".git/config .idea docs/.vscode scripts/check team tools/hooks tools/real")
	expect.Equal(t, "redacted", treated(t, planOf(dir), redact), "lib/.git/config")
	expect.Contains(t, " "+treated(t, planOf(dir), forbid)+" ",
		" .git/hooks ", " .git/commondir ", " HEAD ", " scripts/later ", " .mcp.json ", " lib/.git/hooks ", " lib/.vscode ")
}

func TestNewRepositoriesKeepOnlyWhatStartsNoProgram(t *testing.T) {
	dir := made(t, `mkdir app; cd app; git init -q; git config core.pager owners`) + "/app"
	p := planOf(dir)
	known := map[string]bool{dir + "/.git": true}
	run(t, dir, `git -c user.name=x -c user.email=x@example.com commit -q --allow-empty -m x
		git clone -q . clean; git worktree add -q tree
		git init -q armed; cd armed; git config core.fsmonitor evil; git config user.name 'A "B"'; touch .git/hooks/pre-commit; cd ..
		git init -q --bare node_modules/bare; git -C node_modules/bare config include.path x
		git init -q ../outside; mkdir pointer; echo 'gitdir: ../../outside/.git' >pointer/.git
		git init -q redirected; echo ../../../outside/.git >redirected/.git/commondir
		git init -q --bare .git/objects/deep; git -C .git/objects/deep config core.pager evil; mkdir deep; ln -s ../.git/objects/deep deep/.git`)
	var aside []string
	v := vetting{plan: p, known: known, setAside: func(path string) error {
		renamed, err := renameAside(path)
		if renamed != "" {
			aside = append(aside, strings.TrimPrefix(path, dir+"/"))
		}
		return err
	}}
	expect.OK(t, v.vet(expect.Got(surveyFolders(p.Folders))(t)))
	slices.Sort(aside)
	expect.Equal(t, "set aside", fmt.Sprint(aside), "[.git/objects/deep/config armed/.git/config armed/.git/hooks/pre-commit "+
		"node_modules/bare/config pointer/.git redirected/.git/commondir]")
	expect.Equal(t, "what is left", run(t, dir, "git -C armed config --get-regexp 'fsmon|user'; git config core.pager"), "user.name A \"B\"\nowners")
}

func TestWhatAPathBringsIntoAConfinement(t *testing.T) {
	home := made(t, `mkdir -p .nvm/v1/{bin,lib} .cargo/bin .local/{bin,lib,share/tool} .ssh website/{bin,lib,.git} app/bin .bun/{bin,node_modules/x}
		touch .ssh/run .local/share/tool/v2 .bun/node_modules/x/cli; chmod +x .ssh/run .local/share/tool/v2 .bun/node_modules/x/cli
		ln -s ../share/tool/v2 .local/bin/tool; ln -s ../node_modules/x/cli .bun/bin; ln -s .nvm/v1 current
		ln -s ../../.ssh/run app/bin/planted; ln -s ../.ssh app/linked
		mkdir -p tools/{bin,lib,data} conda/{bin,lib,conda-meta}`)
	path := strings.ReplaceAll("~/current/bin:~/.cargo/bin:~/.local/bin:~/website/bin:~/tools/bin:~/conda/bin:~/.bun/bin:~/app/bin:~/app/linked:~:~/missing:.:/usr/bin", "~", home)
	s := Spec{WorkDir: home + "/app", OwnerEnv: []string{"PATH=" + path}}
	expect.Equal(t, "the toolchains", strings.ReplaceAll(strings.Join(s.toolchains(home), " "), home+"/", ""),
		".bun/bin .bun/node_modules .cargo/bin .local/bin .local/share/tool/v2 .nvm/v1 conda current tools/bin tools/lib website/bin")
}
