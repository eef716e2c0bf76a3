// Drives E2B's SDK. TEMPLATE names the profile, and the Go test sets up what the cases here count on.
import assert from "node:assert/strict"
import { randomBytes } from "node:crypto"
import { after, test } from "node:test"
import { setTimeout as sleep } from "node:timers/promises"
import * as e2b from "e2b"
import * as old from "e2b-old"

const { Sandbox } = e2b
const { TEMPLATE: template, E2B_API_URL: url, ADMIN_TOKEN: admin, OLD_KEY: oldKey } = process.env
const onDevice = template === "laptop"
const box = await Sandbox.create(template, { envs: { SHARED: "of the sandbox" }, metadata: { job: "a b&c=%41" } })
const sh = async (command, options) => (await box.commands.run(command, options)).stdout
const remit = async (method, path, body) => (await fetch(`${url}/v1/${path}`, { method, body, headers: { Authorization: `Bearer ${admin}` } })).json()
after(() => box.kill())

async function until(holds) {
  for (let tries = 0; !(await holds()); tries++) {
    assert.ok(tries < 12_000, `gave up waiting until ${holds}`)
    await sleep(25)
  }
}

const fails = (promise, type, words) => assert.rejects(promise, (error) => (assert.equal(error.name, type, error.message), assert.match(error.message, words), true))

test("a sandbox is listed, connected to, timed and killed", async () => {
  const other = await Sandbox.create(template, { timeoutMs: 900_000, idempotencyKey: template })
  assert.equal((await Sandbox.create(template, { idempotencyKey: template })).sandboxId, other.sandboxId)
  await fails(Sandbox.create(template, { idempotencyKey: template, envs: { A: "1" } }), "SandboxError", /idempotency_conflict/)
  const ids = async (pages) => (await pages.nextItems()).map((info) => info.sandboxId)
  const pages = Sandbox.list({ limit: 1 })
  assert.deepEqual([await ids(pages), await ids(pages), pages.hasNext], [[other.sandboxId], [box.sandboxId], false])
  assert.deepEqual(await ids(Sandbox.list({ query: { metadata: { job: "a b&c=%41" }, state: ["running"] } })), [box.sandboxId])
  assert.deepEqual(await ids(Sandbox.list({ query: { state: ["paused"] } })), [])
  const info = await box.getInfo()
  assert.deepEqual([info.templateId, info.state, info.metadata, info.endAt - info.startedAt], [template, "running", { job: "a b&c=%41" }, 300_000])
  await box.setTimeout(3_600_000) // so that it outlasts these tests on a busy machine
  assert.equal((await (await Sandbox.connect(box.sandboxId)).commands.run("echo $SHARED")).stdout, "of the sandbox\n")

  const running = await other.commands.run("sleep 900", { background: true })
  await other.setTimeout(1000)
  await fails(running.wait(), "SandboxNotRunningError", /timeout/)
  assert.deepEqual([await other.isRunning(), await other.kill(), await box.isRunning()], [false, false, true])
  await fails(other.getInfo(), "SandboxNotFoundError", /not found/)
  await fails(Sandbox.connect(other.sandboxId), "SandboxNotFoundError", /not found/)
  await fails(other.files.read("x"), "SandboxNotRunningError", /has ended/)
  assert.equal(await (await Sandbox.create(template)).kill(), true)
})

test("commands", async () => {
  assert.match(await sh("pwd; echo $REMIT_SIDE"), { base: /^\/home\/user\n\n/, apart: /^\/home\/user\nexec/, laptop: /^\/home\/agent\/Remit\/sessions\/ses_/ }[template])
  assert.equal(await sh("echo $SHARED $OWN; pwd", { envs: { SHARED: "é", OWN: "x" }, cwd: "/tmp" }), "é x\n/tmp\n")
  await assert.rejects(sh("echo out; echo err >&2; exit 3"), { name: "CommandExitError", exitCode: 3, stdout: "out\n", stderr: "err\n" })
  assert.equal(await sh("cat; sleep 900 & echo done"), "done\n")
  assert.equal((await sh("head -c 3000000 /dev/zero | tr '\\0' x")).length, 3_000_000)
  await fails(sh("sleep 901 & sleep 901", { timeoutMs: 500 }), "TimeoutError", /timeoutMs/)
  await until(async () => (await sh("pgrep -cf 'sleep 90[1]' || true")) === "0\n")
})

test("a command in the background takes input, is found again, and is killed", async () => {
  const cat = await box.commands.run("cat; echo end", { background: true, stdin: true })
  await box.commands.sendStdin(cat.pid, "one\n")
  await until(() => cat.stdout === "one\n")
  assert.deepEqual((await box.commands.list()).map((p) => [p.pid, p.args.at(-1)]), [[cat.pid, "cat; echo end"]])
  await cat.disconnect()
  await sleep(500)
  const input = box.commands.streamInput(cat.pid)
  await input.send("two\n")
  await input.close()
  const again = await box.commands.connect(cat.pid)
  await again.closeStdin()
  assert.equal((await again.wait()).stdout, "two\nend\n")

  const sleeper = await box.commands.run("sleep 902", { background: true })
  assert.equal(await sleeper.kill(), true)
  await assert.rejects(sleeper.wait(), { name: "CommandExitError" })
  assert.deepEqual([await sleeper.kill(), await box.commands.kill(1), await box.commands.list()], [false, false, []])
})

test("a terminal", async () => {
  let screen = ""
  const pty = await box.pty.create({ cols: 80, rows: 24, onData: (data) => void (screen += Buffer.from(data)) })
  await box.pty.resize(pty.pid, { cols: 101, rows: 33 })
  await box.pty.sendInput(pty.pid, Buffer.from("until stty size | grep -q ^33; do sleep 0.05; done; stty size; exit 4\n"))
  await assert.rejects(pty.wait(), { exitCode: 4 })
  assert.match(screen, /33 101\r\n/)
})

test("files", async () => {
  const { files } = box
  const work = (await sh("pwd")).trim()
  const bytes = randomBytes(3 << 20)
  assert.deepEqual({ ...(await files.write("a/b/é &.txt", "text")) }, { name: "é &.txt", type: "file", path: `${work}/a/b/é &.txt`, metadata: undefined })
  await files.write([{ path: "a/empty", data: "" }, { path: "~/b/home", data: "home" }, { path: 'q"', data: "q" }])
  assert.deepEqual([await files.read('q"'), await files.exists('q"/x')], ["q", false])
  await files.write("a/zipped", new Blob([bytes]).stream(), { gzip: true })
  assert.deepEqual([await files.read("a/empty"), await sh("cat a/b/* ~/b/home; ln -s empty a/link")], ["", "texthome"])
  assert.ok(bytes.equals(await files.read("a/zipped", { format: "bytes" })))
  assert.deepEqual((await files.list("a", { depth: 2 })).map((e) => [e.path.slice(work.length), e.type].join()),
    ["/a/b,dir", "/a/b/é &.txt,file", "/a/empty,file", "/a/link,symlink", "/a/zipped,file"])
  const info = await files.getInfo("a/zipped")
  assert.deepEqual([info.size, info.permissions, (await files.getInfo("a/link")).symlinkTarget], [bytes.length, "-rw-r--r--", `${work}/a/empty`])
  assert.deepEqual([await files.makeDir("c/d"), await files.makeDir("c/d"), (await files.rename("a/b", "c/e/f")).type], [true, false, "dir"])
  await files.rename("~/b/home", "c/home")
  assert.deepEqual([await files.read("c/e/f/é &.txt"), await files.read("c/home"), await files.exists("a/b")], ["text", "home", false])
  await files.remove("c")
  await files.remove("c")
  await fails(files.read("c/home"), "FileNotFoundError", /no such file/)
  await fails(files.rename("c", "d"), "FileNotFoundError", /no such file/)
})

test("metadata stays with its file until that is written again", async () => {
  const metadata = { reviewed: "yes, twice" }
  assert.deepEqual((await box.files.write("m/noted", "x", { metadata: { Reviewed: "yes, twice" } })).metadata, metadata)
  assert.deepEqual((await box.files.list("m")).map((e) => e.metadata), [metadata])
  assert.deepEqual((await box.files.rename("m/noted", "/tmp/noted")).metadata, metadata)
  await box.files.write("/tmp/noted", "y")
  assert.equal((await box.files.getInfo("/tmp/noted")).metadata, undefined)
  await fails(box.files.write("m/large", "x", { metadata: { a: "x".repeat(4000) } }), "SandboxError", /too_large/)
})

test("a signed URL is for one file, one way, and one span of time", async () => {
  const form = new FormData()
  form.append("file", new Blob(["by URL"]), "ignored")
  const upload = await box.uploadUrl("signed.html")
  assert.equal((await fetch(upload, { method: "POST", body: form })).status, 200)
  const download = await box.downloadUrl("signed.html", { useSignatureExpiration: 600 })
  const answer = await fetch(download)
  assert.deepEqual([await answer.text(), answer.headers.get("content-disposition")], ["by URL", "attachment; filename=signed.html"])
  const expired = await box.downloadUrl("signed.html", { useSignatureExpiration: -1 })
  const others = [upload, expired, download.replace("signed.html", "runs"), download.replace("expiration=", "expiration=9"), `${url}/files?path=signed.html`]
  assert.deepEqual(await Promise.all(others.map(async (address) => (await fetch(address)).status)), others.map(() => 401))
  assert.equal((await fetch(await box.downloadUrl(".env"))).status, 403)
})

// Python's ordinary watch_dir makes these calls, which the SDK for JavaScript never does.
test("a polled watcher", async () => {
  const rpc = async (method, body) => (await fetch(`${url}/filesystem.Filesystem/${method}`, {
    method: "POST", body: JSON.stringify(body),
    headers: { "Content-Type": "application/json", "Connect-Protocol-Version": "1", "E2b-Sandbox-Id": box.sandboxId, "X-Access-Token": box.envdAccessToken, Authorization: `Basic ${btoa("user:")}` },
  })).json()
  await box.files.makeDir("polled")
  const watcher = await rpc("CreateWatcher", { path: "polled", recursive: true, includeEntry: true })
  assert.deepEqual(await rpc("GetWatcherEvents", watcher), {})
  await box.files.write("polled/new", "four")
  const seen = []
  await until(async () => seen.push(...((await rpc("GetWatcherEvents", watcher)).events ?? [])) >= 2)
  assert.deepEqual(seen.map((e) => [e.type, e.name, e.entry.size]), [["EVENT_TYPE_CREATE", "new", "4"], ["EVENT_TYPE_WRITE", "new", "4"]])
  assert.deepEqual([await rpc("GetWatcherEvents", watcher), await rpc("RemoveWatcher", watcher)], [{}, {}])
  assert.deepEqual([(await rpc("GetWatcherEvents", watcher)).code, (await rpc("CreateWatcher", { path: "missing" })).code], ["not_found", "not_found"])
})

test("a pause keeps the processes", async () => {
  const cat = await box.commands.run("cat", { background: true, stdin: true, timeoutMs: 0 })
  await box.commands.sendStdin(cat.pid, "before ")
  assert.deepEqual([await box.pause(), await box.pause(), await box.isRunning(), (await box.getInfo()).state], [true, false, false, "paused"])
  await fails(sh("true"), "SandboxNotRunningError", /paused.*Connect to it/)
  await box.connect({ timeoutMs: 3_600_000 })
  await box.commands.sendStdin(cat.pid, "after")
  await cat.closeStdin()
  assert.equal((await cat.wait()).stdout, "before after")
})

test("a watch", async () => {
  const seen = []
  await box.files.makeDir("w")
  const watch = await box.files.watchDir("w", (event) => void seen.push(`${event.type} ${event.name}`), { recursive: true })
  await sh("mkdir -p w/x/y; echo 1 >w/x/y/z")
  await until(() => seen.includes("create x/y/z"))
  await sh("echo 2 >>w/x/y/z; mv w/x/y/z w/z; rm w/z")
  await box.files.write("w/sent", "x")
  await until(() => ["write x/y/z", "rename x/y/z", "remove z", "write sent"].every((event) => seen.includes(event)))
  assert.doesNotMatch(seen.join(), /remit/)
  await watch.stop()
  await fails(box.files.watchDir("missing", () => {}), "FileNotFoundError", /no such file/)
})

test("policy refuses, and a person approves", async () => {
  await sh("printf '#!/bin/sh\\necho ran >>runs' >deploy; chmod +x deploy")
  await fails(sh("cat .env"), "SandboxError", /secret file.*\[secret_file\].*Decision: dec_/)
  await fails(box.files.read(".env"), "SandboxError", /403.*secret_file/)
  await fails(box.files.rename(".env", "harmless"), "SandboxError", /secret_file/)
  await sh("mkdir -p locked g/locked; touch locked/a g/locked/b")
  for (const move of [["locked", "open"], ["g/locked", "frozen"]]) await fails(box.files.rename(...move), "SandboxError", /permission_denied/)
  await fails(box.files.remove("locked"), "SandboxError", /permission_denied/)
  await fails(sh("./deploy", { timeoutMs: 1000 }), "TimeoutError", /timeoutMs/)
  await until(async () => (await box.commands.list()).length === 0)
  const deploy = await box.commands.run("./deploy", { background: true })
  await remit("POST", `approvals/${(await remit("GET", "approvals")).approvals[0].id}/approve`, "{}")
  await deploy.wait()
  assert.equal(await box.files.read("runs"), "ran\n")
})

test("network options only narrow", async () => {
  const create = (options) => Sandbox.create(template, options)
  if (onDevice) return fails(create({ allowInternetAccess: false }), "SandboxError", /cannot be narrowed/)
  await fails(create({ network: { allowOut: ["other.example"], denyOut: [e2b.ALL_TRAFFIC] } }), "SandboxError", /wider_than_profile/)
  await fails(create({ network: { allowOut: [e2b.ALL_TRAFFIC] } }), "SandboxError", /wider_than_profile/)
  await fails(create({ network: { denyOut: ["203.0.113.7"] } }), "SandboxError", /not_supported/)
  for (const [options, hosts] of [[{ allowInternetAccess: false }, undefined], [{ network: { allowOut: ["a.example"] } }, ["a.example"]]]) {
    const narrow = await create(options)
    assert.deepEqual((await remit("GET", `sessions/${narrow.sandboxId}`)).egress.hosts, hosts)
    await fails(narrow.commands.run("curl -fs http://b.example"), "CommandExitError", /b.example:80 was refused/)
    await narrow.kill()
  }
})

test("what Remit lacks is refused in so many words", async () => {
  for (const [call, words] of [
    [() => Sandbox.create({ network: { dnsServers: ["203.0.113.7"] } }), /dnsServers.*not_supported/],
    [() => Sandbox.create("code-interpreter-v1"), /code interpreter \[not_supported\].*commands.run/],
    [() => e2b.Template.assignTags("mine", "stable"), /does not tag/],
    [() => sh("id", { user: "root" }), /(does not have root|on a device).*not_supported/],
    [() => Sandbox.create("none"), /there is no profile "none"/],
    [() => Sandbox.create("apart", { metadata: { "remit.scope": "default/eng" } }), /profile_not_in_force/],
  ]) await assert.rejects(call, { message: words })
})

test("keys", async () => {
  await fails(Sandbox.create({ apiKey: "wrong" }), "AuthenticationError", /not known/)
  const key = await remit("POST", "tokens", '{"kind": "platform", "org": "default"}')
  const theirs = await Sandbox.create(template, { apiKey: key.token })
  const borrowed = await fetch(`${url}/health`, { headers: { "E2b-Sandbox-Id": box.sandboxId, "X-Access-Token": theirs.envdAccessToken } })
  assert.equal(borrowed.status, 401)
  const running = await theirs.commands.run("sleep 903", { background: true })
  await fetch(`${url}/v1/tokens/${key.id}`, { method: "DELETE", headers: { Authorization: `Bearer ${admin}` } })
  await fails(running.wait(), "AuthenticationError", /revoked/)
  await fails(theirs.files.list("."), "AuthenticationError", /revoked/)
  await Sandbox.kill(theirs.sandboxId)
})

test("an older SDK", async () => {
  const older = await old.Sandbox.create(template, { apiKey: oldKey })
  await older.files.write("note", "kept")
  assert.deepEqual([(await older.commands.run("cat note")).stdout, await older.kill()], ["kept", true])
})
