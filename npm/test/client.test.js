// Drives the toolcell that TOOLCELL_BINARY names.

import assert from "node:assert/strict";
import { existsSync, mkdirSync, mkdtempSync, readFileSync, rmSync } from "node:fs";
import { tmpdir } from "node:os";
import { join } from "node:path";
import { after, test } from "node:test";

import { Cell, Server } from "../dist/index.js";

const scratch = mkdtempSync(join(tmpdir(), "toolcell-npm-"));
after(() => rmSync(scratch, { recursive: true }));
process.env.HOME = join(scratch, "home");
process.env.TOOLCELL_STATE_DIR = join(scratch, "state");
mkdirSync(process.env.HOME);

async function open(context, options = {}) {
  const cell = await Cell.open(mkdtempSync(join(scratch, "work-")), { mode: "acceptEdits", ...options });
  context.after(() => cell.close());
  return cell;
}

test("a call streams, changes files and can be undone", async (context) => {
  const cell = await open(context, { history: true });
  let streamed = "";
  const onOutput = ({ text }) => (streamed += text);
  const result = await cell.call("Bash", { command: "echo 'é\u2028' | tee made" }, { onOutput });
  assert.deepEqual([result.text, streamed, result.changes[0].kind], ["é\u2028\n", "é\u2028\n", "created"]);
  await cell.request("history/undo", {});
  assert.equal(existsSync(result.changes[0].path), false);
  assert.ok((await cell.tools()).some(({ name }) => name === "Bash"));
});

test("only a plain yes allows, and each cell has its own approver", async (context) => {
  const server = new Server();
  context.after(() => server.close());
  const failing = () => Promise.reject(new Error("made up"));
  for (const [approve, allows] of [[() => true, true], [async () => ({ decision: "allow" }), true], [() => "yes", false], [failing, false], [undefined, false]]) {
    const cell = await open(context, { mode: "default", approve, server });
    const result = await cell.call("Write", { file_path: "file", content: "text" });
    assert.equal(result.is_error, !allows, result.text);
    if (allows) assert.equal(readFileSync(join(cell.info.workdir, "file"), "utf8"), "text");
  }
});

test("a call keeps its id, and half a character does not fail it", async (context) => {
  const cell = await open(context, { mode: "default", approve: ({ tool_use_id }) => tool_use_id === "mine" });
  await cell.call("Write", { file_path: "file", content: "a😀".slice(0, 2) }, { toolUseId: "mine" });
  assert.equal(readFileSync(join(cell.info.workdir, "file"), "utf8"), "a\uFFFD");
});

test("a signal ends a call, and withdraws its question", async (context) => {
  const stop = new AbortController();
  const cell = await open(context);
  const options = { signal: stop.signal, onOutput: () => stop.abort() };
  const { data } = await cell.call("Bash", { command: "echo first; sleep 20" }, options);
  assert.deepEqual([data.stdout, data.cancelled], ["first\n", true]);

  const again = new AbortController();
  let withdrawn;
  const approve = (_, signal) => {
    again.abort();
    return (withdrawn = new Promise((done) => signal.addEventListener("abort", () => done(true))));
  };
  const asking = await open(context, { mode: "default", approve });
  await asking.call("Write", { file_path: "file", content: "" }, { signal: again.signal });
  assert.equal(await withdrawn, true);
  assert.equal(existsSync(join(asking.info.workdir, "file")), false);
});

test("each failure is an error with a kind", async (context) => {
  await assert.rejects(Cell.open(join(scratch, "missing")), { kind: "invalid_workdir" });
  await assert.rejects(Cell.open(scratch, { misspelt: true }), { kind: "invalid_params" });
  await assert.rejects(new Server({ binary: join(scratch, "none") }).request("server/info", {}), { kind: "server_gone" });
  const cell = await open(context);
  await assert.rejects(cell.call("Write", { content: "x".repeat(65 << 20) }), { kind: "message_too_large" });
  const onOutput = () => assert.fail("made up");
  await assert.rejects(cell.call("Bash", { command: "echo first; sleep 20" }, { onOutput }), /made up/);
  await cell.close();
  await assert.rejects(cell.tools(), { kind: "server_gone" });
});
