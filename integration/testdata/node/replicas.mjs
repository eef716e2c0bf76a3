// Drives the parts of E2B's SDK whose requests do not name their sandbox, through a load balancer.
import assert from "node:assert/strict"
import { mkdtempSync, writeFileSync } from "node:fs"
import { tmpdir } from "node:os"
import { test } from "node:test"
import { Sandbox, Template } from "e2b"

test("a build, and a signed URL", async () => {
  const project = mkdtempSync(`${tmpdir()}/project-`)
  writeFileSync(`${project}/file`, "copied")
  await Template.build(Template({ fileContextPath: project }).fromBaseImage().copy("file", "file"), "built")
  const box = await Sandbox.create("built")
  const address = await box.downloadUrl("file")
  for (let replica = 0; replica < 2; replica++) assert.equal(await (await fetch(address)).text(), "copied")
  await box.kill()
  await Sandbox.deleteSnapshot("built")
})
