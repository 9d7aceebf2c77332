/** One `toolcell serve` process, and the JSON-RPC with it. */

import { spawn } from "node:child_process";
import { fileURLToPath } from "node:url";

import type { Events, Requests } from "./protocol.js";

type Question = Events["permission/request"]["params"];
type Approval = Events["permission/request"]["result"];
type Output = Events["tool/output"]["params"];

/** Answers a question. `true` allows, and an error refuses. `withdrawn` fires if no answer is needed any more. */
export type Approver = (question: Question, withdrawn: AbortSignal) => boolean | Approval | Promise<boolean | Approval>;

export interface ServerOptions {
  /** Default: {@link binaryPath}. */
  binary?: string;
  /** Flags of `toolcell serve`, such as `["--audit-log", "audit.jsonl"]`. */
  args?: string[];
  onJobExited?: (job: Events["job/exited"]["params"]) => void;
}

export interface RequestOptions {
  /** Ends the request, which then answers with its output so far. */
  signal?: AbortSignal;
  /** Gets a command's output as it comes. */
  onOutput?: (output: Output) => void;
}

/** A mistake of the client's, or a failure of set-up. A call that is refused is a result, and not this. */
export class ToolcellError extends Error {
  override name = "ToolcellError";

  /** @param kind The protocol's `data.kind`, or `server_gone`. */
  constructor(
    readonly kind: string,
    message: string,
    readonly data: Record<string, unknown> = {},
  ) {
    super(message);
  }
}

/** `TOOLCELL_BINARY`, or else the package's own. */
export function binaryPath(): string {
  return process.env["TOOLCELL_BINARY"] || fileURLToPath(new URL(`../bin/${process.arch}/toolcell`, import.meta.url));
}

// The server cannot name the request in its answer to a longer line.
const MAX_MESSAGE_BYTES = 64 << 20;

type Id = number | string;

interface Incoming {
  id?: Id | null;
  method?: string;
  params?: unknown;
  result?: unknown;
  error?: { message: string; data?: { kind?: string } };
}

interface Pending {
  resolve: (result: unknown) => void;
  reject: (error: unknown) => void;
  onOutput: RequestOptions["onOutput"];
}

export class Server {
  /** By `cell_id`. A cell that has none here is refused whatever it asks. */
  readonly approvers = new Map<string, Approver>();
  readonly #write: (line: string) => void;
  readonly #hangUp: () => void;
  readonly #exited: Promise<void>;
  readonly #onJobExited: ServerOptions["onJobExited"];
  readonly #pending = new Map<Id, Pending>();
  readonly #questions = new Map<Id, AbortController>();
  #failure: ToolcellError | undefined;
  #lastId = 0;

  constructor({ binary = binaryPath(), args = [], onJobExited }: ServerOptions = {}) {
    const child = spawn(binary, ["serve", ...args], { stdio: ["pipe", "pipe", "inherit"] });
    this.#onJobExited = onJobExited;
    this.#write = (line) => child.stdin.write(line);
    this.#hangUp = () => child.stdin.end();
    child.stdin.on("error", () => {}); // "close" reports a server that has gone.
    this.#exited = new Promise<string>((done) => {
      child.on("error", (error) => done(`cannot start toolcell: ${error.message}`));
      child.on("close", (code, signal) => done(`toolcell has exited (${signal ?? code})`));
    }).then((cause) => {
      this.#failure = new ToolcellError("server_gone", cause);
      for (const { reject } of this.#pending.values()) reject(this.#failure);
      for (const question of this.#questions.values()) question.abort();
    });

    // Not `readline`, which may also split at U+2028 inside a string.
    let unfinished = "";
    child.stdout.setEncoding("utf8").on("data", (chunk: string) => {
      const [first = "", ...rest] = chunk.split("\n");
      const lines = [unfinished + first, ...rest];
      unfinished = lines.pop() ?? "";
      for (const line of lines) this.#receive(JSON.parse(line) as Incoming);
    });
  }

  /** Any method of the protocol. */
  async request<M extends keyof Requests>(
    method: M,
    params: Requests[M]["params"],
    { signal, onOutput }: RequestOptions = {},
  ): Promise<Requests[M]["result"]> {
    signal?.throwIfAborted();
    if (this.#failure) throw this.#failure;
    const id = ++this.#lastId;
    const cancel = (): void => this.#send({ method: "$/cancelRequest", params: { id } });
    this.#send({ id, method, params });
    signal?.addEventListener("abort", cancel);
    try {
      const answer = new Promise((resolve, reject) => this.#pending.set(id, { resolve, reject, onOutput }));
      return (await answer) as Requests[M]["result"];
    } finally {
      signal?.removeEventListener("abort", cancel);
      this.#pending.delete(id);
    }
  }

  /** Closes every cell, and waits until their processes are gone. */
  async close(): Promise<void> {
    this.#hangUp();
    await this.#exited;
  }

  async [Symbol.asyncDispose](): Promise<void> {
    await this.close();
  }

  #send(message: object): void {
    // A string that was cut inside a character is no UTF-8. Node.js writes it to a file in this way too.
    const wellFormed = (_: string, value: unknown): unknown => (typeof value === "string" ? value.toWellFormed() : value);
    const line = `${JSON.stringify({ jsonrpc: "2.0", ...message }, wellFormed)}\n`;
    if (Buffer.byteLength(line) > MAX_MESSAGE_BYTES) {
      throw new ToolcellError("message_too_large", "a request may have at most 64 MiB");
    }
    this.#write(line);
  }

  #receive({ id, method, params, result, error }: Incoming): void {
    if (method === "tool/output") {
      this.#passOutput(params as Output);
    } else if (method === "job/exited") {
      queueMicrotask(() => this.#onJobExited?.(params as Events["job/exited"]["params"]));
    } else if (method === "permission/request") {
      void this.#answer(id as Id, params as Question);
    } else if (method === "$/cancelRequest") {
      this.#questions.get((params as { id: Id }).id)?.abort();
    } else if (method === undefined) {
      // The answer to a line that the server could not read has no id, so it may be any request's.
      for (const request of id == null ? this.#pending.values() : [this.#pending.get(id)]) {
        if (error) request?.reject(new ToolcellError(error.data?.kind ?? "internal", error.message, error.data));
        else request?.resolve(result);
      }
    }
  }

  #passOutput(output: Output): void {
    const request = this.#pending.get(output.id as Id);
    try {
      request?.onOutput?.(output);
    } catch (error) {
      this.#send({ method: "$/cancelRequest", params: { id: output.id } });
      request?.reject(error);
    }
  }

  async #answer(id: Id, question: Question): Promise<void> {
    const withdrawn = new AbortController();
    this.#questions.set(id, withdrawn);
    let result: Approval = { decision: "deny" };
    try {
      const answer = await this.approvers.get(question.cell_id)?.(question, withdrawn.signal);
      if (answer === true) result = { decision: "allow" };
      else if (answer && typeof answer === "object") result = answer;
    } catch (error) {
      process.emitWarning(`toolcell: the approver has failed, so the call is refused: ${String(error)}`);
    }
    this.#questions.delete(id);
    if (!withdrawn.signal.aborted) this.#send({ id, result });
  }
}
