/** A client of toolcell. `Cell.open` is the way in; a `Server` can hold many cells. */

export { type CallOptions, Cell, type CellOptions, type ToolResult } from "./cell.js";
export type { Events, Requests } from "./protocol.js";
export {
  type Approver,
  binaryPath,
  type RequestOptions,
  Server,
  type ServerOptions,
  ToolcellError,
} from "./server.js";
