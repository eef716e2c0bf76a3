// Drives `remit mcp` with the protocol's own client: over HTTP if MCP_URL is set, and else over stdio.
import assert from "node:assert/strict"
import { after, test } from "node:test"
import { Client } from "@modelcontextprotocol/sdk/client/index.js"
import { StdioClientTransport } from "@modelcontextprotocol/sdk/client/stdio.js"
import { StreamableHTTPClientTransport } from "@modelcontextprotocol/sdk/client/streamableHttp.js"

const { env } = process
const [command, ...args] = JSON.parse(env.MCP_COMMAND ?? "[]")
const overHTTP = (token) => new StreamableHTTPClientTransport(new URL(env.MCP_URL), { requestInit: { headers: { Authorization: `Bearer ${token}` } } })
const client = new Client({ name: "test", version: "1" })
await client.connect(env.MCP_URL ? overHTTP(env.REMIT_TOKEN) : new StdioClientTransport({ command, args, env }))
after(() => client.close())

async function call(name, input, isError = false, options = undefined) {
  const result = await client.callTool({ name, arguments: input }, undefined, options)
  assert.equal(result.isError ?? false, isError, result.content[0].text)
  return result.content[0].text
}
const run = (command, more) => call("run", { command, ...more })
const idIn = (text) => text.match(/exe_\w+/)[0]

test("the tools", async () => {
  assert.equal((await client.listTools()).tools.map((tool) => tool.name).join(), "capabilities,edit,link,list,read,run,wait,write")
  assert.match(await call("capabilities", {}), new RegExp(env.PLACE))
  if (env.MCP_URL) await assert.rejects(new Client({ name: "test", version: "1" }).connect(overHTTP("wrong")), { code: 401 })
})

test("files", async () => {
  await call("write", { path: "d/a.txt", content: "one\r\ntwo\r\ntwo\r\n" })
  assert.match(await call("edit", { path: "d/a.txt", old: "two", new: "2" }, true), /2 times/)
  assert.match(await call("edit", { path: "d/a.txt", old: "six", new: "6" }, true), /not in the file/)
  await Promise.all([call("edit", { path: "d/a.txt", old: "one\n", new: "é\n\n" }), call("edit", { path: "d/a.txt", old: "two", new: "2", all: true })])
  assert.equal(await call("read", { path: "d/a.txt", line: 2, lines: 2 }), "2\t\n3\t2\n[There is more. Read on from line 4.]")
  assert.equal(await call("list", { path: "d" }), "a.txt\t12 bytes\n")
  await run("seq 100000 >long; head -c 99999 /dev/zero | tr '\\0' x >wide; printf 'a\\0' >binary")
  assert.match(await call("read", { path: "long" }), /^1\t1\n[^]{30000,34000}Read on from line \d+\.\]$/)
  assert.match(await call("read", { path: "wide" }), /^1\tx{2000} \[the line is cut here\]\n$/)
  assert.match(await call("read", { path: "binary" }, true), /not text/)
  assert.match(await call("write", { path: "~/a", content: "" }, true), /not expanded/)
  assert.match(await call("read", { path: "missing" }, true), /file_not_found/)
})

test("a link", async () => {
  await call("write", { path: "report.txt", content: "findings" })
  assert.match(await call("link", { path: "report.txt" }), /^http:\/\/\S+\.localhost:\d+\/report.txt\nIt works until /)
  assert.match(await call("link", { path: "missing" }, true), /file_not_found/)
})

test("commands", async () => {
  assert.equal(await run("cat; printf '\\033[31mred\\033[0m' >&2; exit 3", { stdin: "in" }), "Exit status 3\nstdout:\nin\nstderr:\nred")
  const long = await run("seq 500000")
  assert.match(long, /^Exit status 0\nstdout:\n1\n2\n[^]*\[3372511 bytes are left out[^]*\n500000$/)
  assert.ok(long.length < 17_000)
  assert.match(await call("run", { command: "echo so far; sleep 900", timeoutSeconds: 5 }, true), /so far\n.*killed after 5s/)
  const id = idIn(await run("sleep 900", { waitSeconds: 1 }))
  assert.equal(await call("wait", { id, kill: true }), "Exit status 137")
})

test("a cancelled call kills its command", { skip: Boolean(env.MCP_URL) && "this client's version of the protocol cannot say so without a session" }, async () => {
  await assert.rejects(call("run", { command: "sleep 901" }, false, { timeout: 2000 }))
  assert.equal(await run("timeout 40 sh -c 'while pgrep -f \"sleep 90[1]\" >/dev/null; do sleep 0.1; done'"), "Exit status 0")
})

test("refusals say what to do", async () => {
  for (const [name, input] of [["run", { command: "cat .env" }], ["read", { path: ".env" }], ["edit", { path: ".env", old: "1", new: "2" }]]) {
    assert.match(await call(name, input, true), /^Refused: .*\[secret_file\]\nWhat to do: Work without its values.*\nDecision: dec_/)
  }
  const asked = await run("deploy", { waitSeconds: 1 })
  assert.match(asked, /a person must first answer the approval apr_/)
  assert.match(await call("wait", { id: idIn(asked), kill: true }, true), /before it started/)
  if (env.PLACE === "sandbox") assert.match(await run("curl -fs http://other.example"), /other.example:80 was refused/)
})
