// A chat bot that runs each message as a command, through Remit's HTTP API. docs/guides/chat-bot-typescript.md
// explains it. It needs Node.js 22.19 or later, and no packages.
//
//   echo '{"id": "m1", "thread": "t1", "user": "member-1", "text": "uname -s"}' | node bot.ts acme/eng
import { createInterface } from "node:readline"
import { setTimeout as sleep } from "node:timers/promises"

// Message is what a chat service delivers. A message that is delivered again has the same id.
type Message = { id: string; thread: string; user: string; text: string }

// These are the fields of Remit's answers that the bot reads. The broker's /openapi.json has them all.
type Problem = { code: string; detail: string; hint?: string; retryable: boolean }
type Turn = { id: string; sessionId: string }
type Exec = {
  id: string
  state: "pending" | "running" | "exited" | "lost"
  exitCode?: number
  stderr: string
  stdoutBytes: number
  error?: Problem
  refusals?: { host: string; reason: string; code: string }[]
}

const { REMIT_URL, REMIT_TOKEN } = process.env
const scope = process.argv[2]
const maxAttempts = 12

class RemitError extends Error {
  problem: Problem
  constructor(problem: Problem) {
    super(problem.detail)
    this.problem = problem
  }
}

// request sends one request, and throws the broker's problem if the request fails.
async function request(method: string, path: string, body?: object): Promise<Response> {
  const response = await fetch(REMIT_URL + path, {
    method,
    headers: { Authorization: `Bearer ${REMIT_TOKEN}`, "Content-Type": "application/json" },
    body: JSON.stringify(body),
  })
  if (response.ok) return response
  if (response.headers.get("Content-Type")?.includes("json")) throw new RemitError(await response.json())
  // A proxy in front of the broker has answered.
  throw new RemitError({ code: "http_error", detail: `HTTP ${response.status}`, retryable: response.status >= 500 })
}

// retry repeats work while the broker cannot be reached, or says that a retry may succeed.
async function retry<T>(work: () => Promise<T>): Promise<T> {
  for (let attempt = 1; ; attempt++) {
    try {
      return await work()
    } catch (error) {
      // fetch throws a TypeError when a connection fails or breaks.
      const retryable = error instanceof RemitError ? error.problem.retryable : error instanceof TypeError
      if (!retryable || attempt === maxAttempts) throw error
      console.error(`trying again: ${error}`)
      await sleep(Math.min(250 * 2 ** attempt, 10_000))
    }
  }
}

function call<T>(method: string, path: string, body?: object): Promise<T> {
  return retry(async () => (await request(method, path, body)).json())
}

// handle does the work for one message, in a turn of its own.
async function handle(message: Message) {
  const turn = await call<Turn>("POST", "/v1/turns", {
    scope,
    conversation: message.thread,
    persistent: true,
    actor: message.user,
    intent: message.text,
    idempotencyKey: `${message.id}/turn`,
  })
  try {
    if (message.text.startsWith("/get ")) await sendFile(turn, message.text.slice("/get ".length))
    else await run(turn, message.text, `${message.id}/exec`)
  } finally {
    await call("POST", `/v1/turns/${turn.id}/end`)
  }
}

// run starts a command, passes on its output as it comes, and says how it ended.
async function run(turn: Turn, command: string, idempotencyKey: string) {
  const body = { command, turnId: turn.id, timeout: "5m", detach: true, idempotencyKey }
  let exec = await call<Exec>("POST", `/v1/sessions/${turn.sessionId}/execs`, body)
  const shown = await streamOutput(exec)
  do {
    exec = await call<Exec>("GET", `/v1/execs/${exec.id}?wait=30s`)
  } while (exec.state === "pending" || exec.state === "running")

  process.stdout.write(exec.stderr)
  if (shown < exec.stdoutBytes) console.log("[the rest of the output was not kept]")
  for (const { host, reason, code } of exec.refusals ?? []) console.log(`[blocked ${host}: ${reason} (${code})]`)
  if (exec.error) throw new RemitError(exec.error)
  if (exec.exitCode !== 0) console.log(`[exit status ${exec.exitCode}]`)
}

// streamOutput prints a command's stdout until the command ends, and returns the number of bytes.
async function streamOutput(exec: Exec): Promise<number> {
  let offset = 0
  await retry(async () => {
    const response = await request("GET", `/v1/execs/${exec.id}/output?stream=stdout&follow=true&offset=${offset}`)
    for await (const chunk of response.body!) {
      process.stdout.write(chunk)
      offset += chunk.length
    }
  })
  return offset
}

// sendFile fetches a file from the session. A real bot would attach the content to its reply.
async function sendFile(turn: Turn, path: string) {
  const route = `/v1/sessions/${turn.sessionId}/files?${new URLSearchParams({ path })}`
  const content = await retry(async () => (await request("GET", route)).arrayBuffer())
  console.log(`[attached ${path}, ${content.byteLength} bytes]`)
}

if (!REMIT_URL || !REMIT_TOKEN || !scope) {
  console.error("usage: REMIT_URL=... REMIT_TOKEN=... node bot.ts SCOPE <messages.jsonl")
  process.exit(2)
}
for await (const line of createInterface({ input: process.stdin })) {
  try {
    await handle(JSON.parse(line))
  } catch (error) {
    if (!(error instanceof RemitError)) throw error
    console.log(`[${error.problem.detail} (${error.problem.code})]`)
    if (error.problem.hint) console.log(`[${error.problem.hint}]`)
  }
}
