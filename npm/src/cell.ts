/** One open cell. */

import { resolve } from "node:path";

import type { Requests } from "./protocol.js";
import { type Approver, type RequestOptions, Server, ToolcellError } from "./server.js";

/** The params of `cell/open`, under their names in the protocol. */
export interface CellOptions extends Omit<Requests["cell/open"]["params"], "workdir" | "approvals"> {
  /** Without it, each question is a refusal. */
  approve?: Approver;
  /** By default the cell starts a server of its own, and closes it with itself. */
  server?: Server;
}

export interface CallOptions extends RequestOptions {
  /** The id that hooks, questions and the audit log give the call. */
  toolUseId?: string;
}

export type ToolResult = Requests["tool/call"]["result"] & {
  /** What the model should read, without images. */
  text: string;
};

type CellMethod = Exclude<keyof Requests, "server/info" | "cell/open">;

export class Cell {
  readonly #server: Server;
  readonly #ownsServer: boolean;
  #closed: Promise<void> | undefined;

  private constructor(
    /** The cell as it was opened. Show its `warnings` to the user. */
    readonly info: Requests["cell/open"]["result"],
    server: Server,
    ownsServer: boolean,
  ) {
    this.#server = server;
    this.#ownsServer = ownsServer;
  }

  static async open(workdir: string, { approve, server: shared, ...options }: CellOptions = {}): Promise<Cell> {
    const params = { ...options, workdir: resolve(workdir), approvals: approve !== undefined };
    const server = shared ?? new Server();
    try {
      const info = await server.request("cell/open", params);
      if (approve) server.approvers.set(info.cell_id, approve);
      return new Cell(info, server, !shared);
    } catch (error) {
      if (!shared) await server.close();
      throw error;
    }
  }

  /** The tools that this cell does not deny, ready to hand to a model. */
  async tools(): Promise<Requests["tool/list"]["result"]["tools"]> {
    return (await this.request("tool/list", {})).tools;
  }

  /** Runs a model's tool call. A refusal or a failure is a result with `is_error`. */
  async call(name: string, input: unknown, { toolUseId, ...options }: CallOptions = {}): Promise<ToolResult> {
    const params = { name, input, stream: !!options.onOutput, tool_use_id: toolUseId };
    const result = await this.request("tool/call", params, options);
    const texts = result.content.flatMap((block) => (block.type === "text" ? [block.text] : []));
    return { ...result, text: texts.join("\n") };
  }

  /** Any method of the protocol, for this cell: jobs, modes, the history, and the raw methods. */
  request<M extends CellMethod>(
    method: M,
    params: Omit<Requests[M]["params"], "cell_id">,
    options?: RequestOptions,
  ): Promise<Requests[M]["result"]> {
    return this.#server.request(method, { ...params, cell_id: this.info.cell_id } as Requests[M]["params"], options);
  }

  /** Ends the cell's processes. Until then, its server keeps Node.js from exiting. */
  close(): Promise<void> {
    return (this.#closed ??= this.#close());
  }

  async [Symbol.asyncDispose](): Promise<void> {
    await this.close();
  }

  async #close(): Promise<void> {
    this.#server.approvers.delete(this.info.cell_id);
    if (this.#ownsServer) return this.#server.close();
    await this.request("cell/close", {}).catch((error: unknown) => {
      // Its cells have gone with it.
      if (!(error instanceof ToolcellError && error.kind === "server_gone")) throw error;
    });
  }
}
