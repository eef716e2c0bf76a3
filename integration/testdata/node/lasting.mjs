// Drives the parts of E2B's SDK that need a sandbox and its disk. The Go test sets up what the cases here count on.
import assert from "node:assert/strict"
import { mkdirSync, mkdtempSync, writeFileSync } from "node:fs"
import { get } from "node:http"
import { tmpdir } from "node:os"
import { test } from "node:test"
import { setTimeout as sleep } from "node:timers/promises"
import { ALL_TRAFFIC, Sandbox, Template, waitForFile } from "e2b"

const { E2B_API_URL: url, ADMIN_TOKEN: admin, LISTED_IMAGE: listedImage } = process.env
const long = { timeoutMs: 3_600_000 }
const sh = async (box, command, options) => (await box.commands.run(command, options)).stdout.trim()
const remit = async (path, body) =>
  (await fetch(`${url}/v1/${path}`, { method: body ? "POST" : "GET", body: body && JSON.stringify(body), headers: { Authorization: `Bearer ${admin}` } })).json()

async function create(t, template = "base", options = {}) {
  const box = await Sandbox.create(template, { ...long, ...options })
  t.after(() => box.kill())
  return box
}

async function until(holds) {
  for (let tries = 0; !(await holds()); tries++) {
    assert.ok(tries < 12_000, `gave up waiting until ${holds}`)
    await sleep(25)
  }
}

// Node does not resolve the names beneath localhost by itself, as browsers do.
const visit = (host, headers = {}) => new Promise((resolve, reject) => {
  get(url, { headers: { ...headers, Host: host } }, async (answer) => resolve(`${answer.statusCode} ${(await answer.toArray()).join("")}`)).on("error", reject)
})

async function serve(box) {
  await box.files.write("index.html", "a page")
  await box.commands.run("python3 -m http.server 8000", { background: true, timeoutMs: 0 })
  await sh(box, "until curl -s localhost:8000; do sleep 0.05; done")
}

test("the user and the home are E2B's, and the work directory is still there", async (t) => {
  const box = await create(t)
  await box.files.write("/home/user/a", "text")
  assert.equal(await sh(box, "whoami; pwd -P; cat ~/a /workspace/a"), "user\n/home/user\ntexttext")
  const info = await box.files.getInfo("/workspace/a")
  assert.deepEqual([info.path, info.owner, info.group], ["/workspace/a", "user", "user"])
  assert.deepEqual((await remit(`sessions/${box.sandboxId}/diff`)).changes.map((c) => c.path), ["/workspace/a"])

  // The policy names this folder beneath /workspace.
  await sh(box, "ln -s /home/user/closed/x link")
  for (const call of [() => box.files.write("/home/user/closed/x", ""), () => box.files.write("link", ""), () => sh(box, "echo >~/closed/x")]) {
    await assert.rejects(call, { message: /is closed/ })
  }
})

test("root", async (t) => {
  const box = await create(t, "rooted")
  assert.equal(await sh(box, "useradd other; id -un; pwd", { user: "root" }), "root\n/root")
  assert.equal(await sh(box, "id -un", { user: "other", cwd: "/" }), "other")
  assert.equal((await box.files.write("note", "text", { user: "root" })).path, "/root/note")
  assert.deepEqual([(await box.files.getInfo("/root/note")).owner, await (await fetch(await box.downloadUrl("note", { user: "root" }))).text()], ["root", "text"])
})

test("a pause without memory keeps the files and their metadata", async (t) => {
  const box = await create(t, "base", { envs: { KEPT: "too" } })
  await box.files.write("a", "kept", { metadata: { by: "me" } })
  await sh(box, "sleep 900 &")
  await box.pause({ mode: "filesystem" })
  assert.deepEqual((await Sandbox.list({ query: { state: ["paused"] } }).nextItems()).map((info) => info.sandboxId), [box.sandboxId])
  const again = await Sandbox.connect(box.sandboxId)
  assert.deepEqual([await sh(again, "echo $(cat a) $KEPT; pgrep -c sleep || true"), (await again.files.getInfo("a")).metadata], ["kept too\n0", { by: "me" }])
})

test("a sandbox pauses at its time-out, and resumes by itself only if that was asked for", async (t) => {
  for (const [autoResume, mode, processes] of [[true, "full", "1"], [false, "full", "1"], [false, "filesystem", "0"]]) {
    const box = await create(t, "base", { lifecycle: { onTimeout: { action: "pause", mode }, autoResume } })
    await sh(box, "sleep 900 &")
    await box.setTimeout(1000)
    await until(async () => (await box.getInfo()).state === "paused")
    assert.deepEqual((await box.getInfo()).lifecycle, { onTimeout: "pause", autoResume })
    if (!autoResume) {
      await assert.rejects(sh(box, "true"), { message: /paused/ })
      await box.connect()
    }
    assert.equal(await sh(box, "pgrep -c sleep || true"), processes)
    assert.ok((await box.getInfo()).endAt - Date.now() > 100_000)
  }
})

test("a fork has the files, the variables and the narrowed network", async (t) => {
  const box = await create(t, "base", { envs: { OWN: "variable" }, metadata: { job: "one" } })
  await box.files.write("a", "shared")
  await box.updateNetwork({ allowInternetAccess: false })
  const forks = await box.fork({ count: 2, ...long })
  t.after(() => Promise.all(forks.map((fork) => fork.kill())))
  await forks[0].files.write("a", "changed")
  assert.deepEqual(await Promise.all([box, ...forks].map((each) => sh(each, "echo $(cat a) $OWN"))), ["shared variable", "changed variable", "shared variable"])
  const info = await forks[1].getInfo()
  assert.deepEqual([info.metadata, info.allowInternetAccess], [{ job: "one" }, false])
  await box.kill()
  await assert.rejects(box.fork(), { name: "SandboxNotFoundError" })
})

test("a snapshot outlives its sandbox, and keeps its profile", async (t) => {
  const box = await create(t, "rooted")
  await sh(box, "echo saved >/etc/saved", { user: "root" })
  const unnamed = await box.createSnapshot()
  const named = await box.createSnapshot({ name: "mine" })
  await assert.rejects(box.createSnapshot({ name: "rooted" }), { message: /names a profile/ })
  const pages = box.listSnapshots({ limit: 1 })
  assert.deepEqual([await pages.nextItems(), await pages.nextItems(), pages.hasNext], [[named], [unnamed], false])
  await box.kill()
  assert.equal(await sh(await create(t, unnamed.snapshotId), "cat /etc/saved"), "saved")
  assert.deepEqual([await Sandbox.deleteSnapshot("mine"), await Sandbox.deleteSnapshot("mine")], [true, false])
})

test("getHost", async (t) => {
  const box = await create(t)
  await serve(box)
  const host = box.getHost(8000)
  assert.deepEqual([await visit(host), (await Sandbox.connect(box.sandboxId)).getHost(8000)], ["200 a page", host])
  const other = await create(t, "base", { network: { allowPublicTraffic: false } })
  for (const altered of [host.replace(/\.[^.]+\./, "."), host.replace(box.sandboxId, other.sandboxId), host.replace(/^[^.]+\./, "")]) {
    assert.match(await visit(altered), /link_not_valid/)
  }
  // The profile has a route to this port of the broker's loopback.
  for (const port of [5999, 61001]) assert.match(await visit(box.getHost(port)), /^403 .*leads to the gate/)

  await serve(other)
  const showing = (token) => visit(other.getHost(8000), { "e2b-traffic-access-token": token })
  assert.match(await showing("wrong"), /sign_in_required/)
  assert.equal(await showing(other.trafficAccessToken), "200 a page")
  await box.kill()
  assert.match(await visit(host), /has ended/)
})

test("metrics", async (t) => {
  const box = await create(t)
  const [before] = await box.getMetrics()
  await sh(box, "head -c 30M /dev/urandom >large; sync; python3 -c 'held = b\"x\" * 80_000_000; open(\"up\", \"w\")\nwhile True: pass' & until test -e up; do sleep 0.05; done")
  const [after] = await box.getMetrics()
  assert.ok(after.memUsed - before.memUsed > 70e6 && after.diskUsed - before.diskUsed > 25e6, JSON.stringify([before, after]))
  assert.ok(after.memUsed < after.memTotal && after.diskUsed < after.diskTotal)
  await until(async () => (await box.getMetrics())[0].cpuUsedPct > 0)
  assert.deepEqual(await box.getMetrics({ end: new Date(Date.now() - 60_000) }), [])
})

test("updateNetwork only narrows, and that lasts", async (t) => {
  const box = await create(t)
  await box.updateNetwork({})
  await box.updateNetwork({ allowOut: ["a.example"], denyOut: [ALL_TRAFFIC] })
  for (const wider of [{}, { allowOut: ["a.example", "b.example"] }]) await assert.rejects(box.updateNetwork(wider), { message: /can only be narrowed/ })
  await assert.rejects(sh(box, "curl -fs http://b.example"), { message: /b.example:80 was refused/ })
  await box.pause({ mode: "filesystem" })
  await box.connect()
  assert.deepEqual((await box.getInfo()).network.allowOut, ["a.example"])
})

const project = mkdtempSync(`${tmpdir()}/project-`)
mkdirSync(`${project}/src/deep`, { recursive: true })
for (const name of ["one.txt", "two.txt", "src/deep/three.txt"]) writeFileSync(`${project}/${name}`, `${name}\n`)
writeFileSync(`${project}/greet`, "#!/bin/sh\necho $GREETING\n")
const template = () => Template({ fileContextPath: project })

test("a template is built from an image", async (t) => {
  const log = []
  const built = await Template.build(
    template().fromImage(listedImage)
      .setEnvs({ GREETING: 'say "hello"', PATH: "/home/user/bin:$PATH" })
      .copy("greet", "bin/", { mode: 0o755 })
      .setWorkdir("app")
      .copy("src", "code").copy("*.txt", "texts/", { gzip: false }).copy("one.txt", "renamed")
      .runCmd("greet | tee built")
      .setStartCmd("sleep 0.3; greet >/tmp/started", waitForFile("/tmp/started")),
    "greeter", { onBuildLogs: (entry) => log.push(entry.message) })
  assert.ok(log.includes('say "hello"'), log.join("\n"))
  assert.deepEqual([await Template.exists("greeter"), await Template.exists("missing"), (await Template.getBuildStatus(built)).status], [true, false, "ready"])
  const box = await create(t, built.templateId)
  assert.equal(await sh(box, "pwd; echo $IMAGE_SAYS; cat built /tmp/started renamed; find code texts -type f | sort"),
    '/home/user/app\nhello\nsay "hello"\nsay "hello"\none.txt\ncode/deep/three.txt\ntexts/one.txt\ntexts/two.txt')
  await box.pause({ mode: "filesystem" })
  assert.equal(await sh(await box.connect(), "greet; echo $IMAGE_SAYS"), 'say "hello"\nhello')

  const plain = await remit("sessions", { scope: "default", from: "greeter" })
  assert.equal((await remit(`sessions/${plain.id}/execs`, { command: "greet; echo $IMAGE_SAYS" })).stdout, 'say "hello"\nhello\n')
  await Sandbox.kill(plain.id)

  await Template.build(template().fromTemplate("greeter").runCmd("greet >again"), "second")
  assert.equal(await sh(await create(t, "second"), "cat again; echo $IMAGE_SAYS"), 'say "hello"\nhello')
  assert.deepEqual((await remit("sessions")).sessions.filter((s) => !s.labels), [])
})

test("a build has root only from its profile", async (t) => {
  const steps = (from) => from.runCmd("id -un >/etc/builder", { user: "root" }).copy("one.txt", "/opt/", { user: "root" }).copy("src", "/etc", { user: "nobody" })
  await Template.build(steps(template().fromTemplate("rooted")), "with-root")
  assert.equal(await sh(await create(t, "with-root"), "cat /etc/builder; stat -c %U /opt/one.txt /etc/deep/three.txt /etc /etc/builder"), "root\nroot\nnobody\nroot\nroot")
  for (const [failing, words] of [
    [steps(template().fromBaseImage()), /does not have root/],
    [template().fromBaseImage().copy("one.txt", "/opt/"), /writes only in \/home\/user/],
    [template().fromBaseImage().runCmd("echo why >&2; exit 3"), /status 3: why/],
    [template().fromBaseImage().runCmd("cat .env"), /secret_file/],
    [template().fromImage("unlisted.invalid/image"), /image.*list/],
    [template().fromImage(listedImage, { username: "a", password: "b" }), /not_supported/],
  ]) await assert.rejects(Template.build(failing, "failing"), { name: "BuildError", message: words })
  assert.equal(await Template.exists("failing"), false)
})

// Python's SDK fails on an answer that lacks one of these fields, where this one does not look.
test("answers have what Python's SDK reads", async (t) => {
  const box = await create(t)
  const has = async (method, path, body, status, fields) => {
    const answer = await fetch(`${url}/${path}`, { method, body: body && JSON.stringify(body), headers: { "X-API-Key": process.env.E2B_API_KEY } })
    const first = [await answer.json()].flat()[0]
    assert.deepEqual([answer.status, fields.split(" ").filter((field) => first[field] == null)], [status, []], path)
    return first
  }
  const at = `sandboxes/${box.sandboxId}`
  await has("GET", `${at}/metrics`, null, 200, "timestamp timestampUnix cpuCount cpuUsedPct memUsed memTotal memCache diskUsed diskTotal")
  await has("POST", `${at}/snapshots`, {}, 201, "snapshotID names")
  await box.pause()
  await has("GET", at, null, 200, "templateID sandboxID clientID startedAt endAt envdVersion cpuCount memoryMB diskSizeMB state")
  await has("POST", `${at}/resume`, { timeout: 600, autoPause: false }, 201, "templateID sandboxID clientID envdVersion envdAccessToken")
  const { buildID } = await has("POST", "v3/templates", { alias: "polled", cpuCount: 2, memoryMB: 1024 }, 202, "templateID buildID public names tags aliases")
  assert.equal((await has("GET", `templates/polled/builds/${buildID}/status`, null, 200, "templateID buildID status logs logEntries")).status, "waiting")
  await has("GET", "templates/polled/files/abc", null, 201, "present url")
})
