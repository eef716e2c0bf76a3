//go:build linux

package integration

import (
	"encoding/json"
	"fmt"
	"io"
	"net/http"
	"net/http/httptest"
	"os"
	"path"
	"strings"
	"sync"
	"testing"

	"github.com/remit-exec/remit/client"
	"github.com/remit-exec/remit/internal/testengine"
)

const onLoopback = "{kind: Org, name: default, privateRanges: [127.0.0.0/8]}"

func TestAWSRequestsAreSignedAgainAtTheGate(t *testing.T) {
	bucket := testengine.NewBucket(t)
	_, password, _ := strings.Cut(bucket.Env[1], "=")
	s := serve(t, engineFor(t, "bubblewrap"))
	s.grant("store, type: http, url: 'http://" + bucket.Address + "', aws: {accessKeyId: tests}, secret: {value: " + password + "}")
	s.apply(onLoopback)
	ses := open(t, s.Client, "default")
	boto := func(code string) string {
		return `python3 -c 'import boto3, os; s3 = boto3.client("s3", endpoint_url=os.environ["STORE_URL"]); b = "` + bucket.Name + `"; ` + code + `'`
	}
	ses.sh("head -c 20M /dev/urandom >large; " + boto(`s3.upload_file("large", b, "a b+c/é~(1)"); s3.download_file(b, "a b+c/é~(1)", "again")`))
	ses.sh("cmp large again")
	equal(t, "the bucket", fmt.Sprint(bucket.Keys(t)), "[a b+c/é~(1)]")
	equal(t, "a listing", ses.sh(boto(`print(s3.list_objects_v2(Bucket=b, Prefix="a b+")["KeyCount"])`)), "1")
	contains(t, ses.fails("AWS_ACCESS_KEY_ID=tests "+boto("s3.list_buckets()")).Stdout, "SignatureDoesNotMatch")

	ses.blocked(client.CodeProtocolNotAllowed, strings.Replace(boto("s3.get_session_token()"), `"s3"`, `"sts"`, 1))

	presigned := ses.fails(`curl -fs "$(` + boto(`print(s3.generate_presigned_url("get_object", {"Bucket": b, "Key": "a"}))`) + `)"`)
	equal(t, "a presigned URL", presigned.Refusals[0].Code, client.CodePlaceholderNotReplaced)
	s.keptSecret(ses, password)
}

func TestAForcedPushIsRefusedAndAFastForwardPasses(t *testing.T) {
	needNginx(t)
	s, w := serveWorld(t, engineFor(t, "bubblewrap"))
	ok(t, w.script("git init -q --bare -b main git/team/forced.git; git -C git/team/forced.git config receive.advertisePushOptions true"))
	s.grant("code, type: git, url: 'https://git.example.com/team', secret: {value: " + webSecret + "}")
	_, rule, _ := strings.Cut(string(got(os.ReadFile("../examples/cookbook/no_forced_pushes.rego"))(t)), "package remit.connector")
	s.policy("connector", rule)
	ses := open(t, s.Client, "default")
	ses.sh(`git config --global user.name a; git config --global user.email a@example.com; git init -q -b main
		git remote add origin $CODE_URL/forced.git; git commit -qm one --allow-empty; git push -qu origin main`)
	// Commits that are much alike are sent as deltas, and a large file makes git send in chunks.
	ses.sh(`for i in $(seq 40); do git commit -qm "$(seq 200) $i" --allow-empty; done; git push -q -o note`)
	ses.sh(`head -c 9M /dev/urandom >large; git add large; git commit -qm large; git push -qf`)
	ses.sh(`git checkout -qb side HEAD~3; git commit -qm side --allow-empty; git merge -q main -m merge; git push -q origin side:main`)
	pushed := ses.sh("git rev-parse HEAD")

	contains(t, ses.blocked("forced_push", "git commit -q --amend -m other; git push -f origin side:main"), "[remote rejected]")
	ses.blocked("forced_push", "git push -f origin HEAD~2:main")
	ses.blocked("forced_push", "git commit -qm new --allow-empty; git push --force-with-lease origin HEAD:main")
	ses.blocked("forced_push", "git push origin :main")
	equal(t, "the server's branch", ses.sh("git ls-remote origin main | cut -f1"), pushed)
}

// lfsServer follows Git LFS's specification, with basic transfers. Like GitLab, it hands the client's own login back.
func lfsServer(objects *sync.Map) http.HandlerFunc {
	type action struct {
		Href   string            `json:"href"`
		Header map[string]string `json:"header"`
	}
	return func(w http.ResponseWriter, r *http.Request) {
		var batch struct {
			Operation string `json:"operation"`
			Objects   []struct {
				OID     string            `json:"oid"`
				Size    int64             `json:"size"`
				Actions map[string]action `json:"actions"`
			} `json:"objects"`
		}
		switch _, password, _ := r.BasicAuth(); {
		case password != webSecret:
			w.WriteHeader(http.StatusUnauthorized)
		case strings.HasSuffix(r.URL.Path, "/batch") && json.NewDecoder(r.Body).Decode(&batch) == nil:
			for i, object := range batch.Objects {
				href := "http://" + r.Host + path.Dir(r.URL.Path) + "/" + object.OID
				batch.Objects[i].Actions = map[string]action{batch.Operation: {href, map[string]string{"Authorization": r.Header.Get("Authorization")}}}
			}
			w.Header().Set("Content-Type", "application/vnd.git-lfs+json")
			_ = json.NewEncoder(w).Encode(batch)
		case r.Method == http.MethodPut:
			content, _ := io.ReadAll(r.Body)
			objects.Store(path.Base(r.URL.Path), string(content))
		case r.Method == http.MethodGet:
			content, _ := objects.Load(path.Base(r.URL.Path))
			fmt.Fprint(w, content)
		default:
			w.WriteHeader(http.StatusNotFound)
		}
	}
}

func TestGitLFSWorksWithAConnector(t *testing.T) {
	testengine.Require(t, "git-lfs")
	lfs := httptest.NewServer(lfsServer(new(sync.Map)))
	defer lfs.Close()
	s := serve(t, engineFor(t, "bubblewrap"))
	s.grant("code, type: git, url: '" + lfs.URL + "/team', secret: {value: " + webSecret + "}")
	s.apply(onLoopback)
	ses := open(t, s.Client, "default")
	ses.sh(`git config --global user.name a; git config --global user.email a@example.com; git init -q -b main; git lfs install
		git remote add origin $CODE_URL/app.git; git lfs track '*.bin'; head -c 3M /dev/urandom | tee /tmp/copy >a.bin
		git add .; git commit -qm one; git lfs push --all origin`)
	s.policy("connector", `deny contains {"code": "only_fetch", "message": "Only fetch."} if input.git.operation == "push"`)
	ses.sh("rm -r a.bin .git/lfs/objects; git lfs pull origin; cmp a.bin /tmp/copy")
	contains(t, ses.blocked("only_fetch", "git lfs push --all origin"), "Only fetch.")
	s.keptSecret(ses)
}
