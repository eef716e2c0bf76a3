// The Go test restarts the broker once the command runs.
import assert from "node:assert/strict"
import { test } from "node:test"
import { setTimeout as sleep } from "node:timers/promises"
import { Sandbox } from "e2b"

test("a command outlives the broker, and is found after its end", async () => {
  const box = await Sandbox.create()
  const command = await box.commands.run("echo begun; until test -e go; do sleep 0.05; done; echo ended", { background: true })
  await assert.rejects(command.wait(), { message: /do not run it again/ })
  while (!(await box.files.write("go", "").catch(() => false))) await sleep(100)
  while ((await box.commands.list()).length > 0) await sleep(50)
  assert.equal((await (await box.commands.connect(command.pid)).wait()).stdout, "begun\nended\n")
})
