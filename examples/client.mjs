#!/usr/bin/env node
// A client of `toolcell serve` with no dependencies. Import `Toolcell`, or try it:
//
//     node examples/client.mjs WORKDIR COMMAND

import { spawn } from "node:child_process";
import { realpathSync } from "node:fs";
import { resolve } from "node:path";
import { fileURLToPath } from "node:url";

export class Toolcell {
  #server;
  #exited;
  #approve;
  #failure;
  #pending = new Map();
  #lastId = 0;

  // `approve` answers the questions of cells opened with `approvals: true`. Only `true` allows.
  constructor({ binary = process.env.TOOLCELL_BINARY || "toolcell", approve = () => false } = {}) {
    this.#approve = approve;
    this.#server = spawn(binary, ["serve"], { stdio: ["pipe", "pipe", "inherit"] });
    this.#server.stdin.on("error", () => {}); // "close" reports a server that has gone.
    this.#exited = new Promise((done) => {
      this.#server.on("error", done);
      this.#server.on("close", (code, signal) => done(new Error(`toolcell exited (${signal ?? code})`)));
    }).then((failure) => {
      this.#failure = failure;
      for (const { reject } of this.#pending.values()) reject(failure);
    });

    // Not `readline`, which may also split at U+2028 inside a string.
    let unfinished = "";
    this.#server.stdout.setEncoding("utf8").on("data", (chunk) => {
      const lines = chunk.split("\n");
      lines[0] = unfinished + lines[0];
      unfinished = lines.pop();
      for (const line of lines) this.#receive(JSON.parse(line));
    });
  }

  // `onOutput` gets the output of a `tool/call` with `stream: true`.
  request(method, params = {}, onOutput = () => {}) {
    return new Promise((resolve, reject) => {
      if (this.#failure) return reject(this.#failure);
      const id = ++this.#lastId;
      this.#pending.set(id, { resolve, reject, onOutput });
      this.#send({ id, method, params });
    });
  }

  // Closes every cell.
  async close() {
    this.#server.stdin.end();
    await this.#exited;
  }

  #send(message) {
    this.#server.stdin.write(JSON.stringify({ jsonrpc: "2.0", ...message }) + "\n");
  }

  #receive({ id, method, params, result, error }) {
    if (method === "tool/output") this.#pending.get(params.id)?.onOutput(params);
    if (method === "permission/request") this.#answer(id, params);
    if (method) return;
    // The answer to a line that the server could not read has no id, so it may be any request's.
    for (const answered of id === null ? [...this.#pending.keys()] : [id]) {
      const request = this.#pending.get(answered);
      this.#pending.delete(answered);
      if (error) request?.reject(Object.assign(new Error(error.message), error.data));
      else request?.resolve(result);
    }
  }

  async #answer(id, question) {
    const allowed = await Promise.resolve(question).then(this.#approve).catch(console.error);
    this.#send({ id, result: { decision: allowed === true ? "allow" : "deny" } });
  }
}

async function main([workdir, command]) {
  if (!workdir || !command) throw new Error("usage: node client.mjs WORKDIR COMMAND");
  const toolcell = new Toolcell();
  try {
    const { cell_id } = await toolcell.request("cell/open", { workdir: resolve(workdir), mode: "acceptEdits" });
    const call = { cell_id, name: "Bash", input: { command }, stream: true };
    const result = await toolcell.request("tool/call", call, ({ stream, text }) => process[stream].write(text));
    for (const { action, target } of result.denials) console.error(`refused: ${action} ${JSON.stringify(target)}`);
    for (const { kind, path } of result.changes) console.error(`${kind}: ${JSON.stringify(path)}`);
    process.exitCode = result.data.exit_code ?? 1;
  } finally {
    await toolcell.close();
  }
}

if (process.argv[1] && realpathSync(process.argv[1]) === fileURLToPath(import.meta.url)) {
  await main(process.argv.slice(2)).catch((error) => {
    console.error(error.message);
    process.exitCode = 1;
  });
}
