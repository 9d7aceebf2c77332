"""Run a coding agent's shell and file tools in a cell that the Linux kernel enforces.

with toolcell.Cell("/srv/repo", mode="acceptEdits") as cell:
    print(cell.call("Bash", {"command": "ls"}).text)
"""

from . import anthropic, openai
from ._approvals import Allow, Deny, PermissionRequest
from ._async_cell import AsyncCell
from ._async_server import AsyncServer
from ._binary import find_binary
from ._cell import Cell
from ._errors import ConnectionLost, RequestError, SetupError, ToolcellError, UnsendableError
from ._options import CellOptions, Limits, Mode
from ._results import (
    CellInfo,
    Change,
    Decision,
    Denial,
    FileEntry,
    FileInfo,
    JobOutput,
    JobStatus,
    ModeChange,
    Output,
    ProcessResult,
    Redone,
    Step,
    Tool,
    ToolResult,
    Undone,
)
from ._server import Server

__all__ = [
    "Allow",
    "AsyncCell",
    "AsyncServer",
    "Cell",
    "CellInfo",
    "CellOptions",
    "Change",
    "ConnectionLost",
    "Decision",
    "Denial",
    "Deny",
    "FileEntry",
    "FileInfo",
    "JobOutput",
    "JobStatus",
    "Limits",
    "Mode",
    "ModeChange",
    "Output",
    "PermissionRequest",
    "ProcessResult",
    "Redone",
    "RequestError",
    "Server",
    "SetupError",
    "Step",
    "Tool",
    "ToolResult",
    "ToolcellError",
    "Undone",
    "UnsendableError",
    "anthropic",
    "find_binary",
    "openai",
]
