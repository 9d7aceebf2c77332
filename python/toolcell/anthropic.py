"""Translates to and from Anthropic's Messages API.

The lists hold dicts. They are typed as `Any`, which fits the SDK's types without importing it.
"""

from collections.abc import Iterable
from dataclasses import asdict
from typing import Any

from ._async_cell import AsyncCell
from ._cell import Cell
from ._model_calls import ModelCall, member
from ._results import Tool, ToolResult

__all__ = ["builtin_tools", "run", "run_async", "tool_result", "tools"]


def tools(definitions: Iterable[Tool]) -> list[Any]:
    """The `tools` of a request, from `cell.tools()`."""
    return [asdict(tool) for tool in definitions]


def builtin_tools() -> list[Any]:
    """The API's own shell and editor, which a cell runs under the same rules."""
    return [
        {"type": "bash_20250124", "name": "bash"},
        {"type": "text_editor_20250728", "name": "str_replace_based_edit_tool"},
    ]


def run(cell: Cell, content: Iterable[object]) -> list[Any]:
    """Runs the `tool_use` blocks of a reply in order, and gives the next message's content."""
    return [tool_result(call.id, call.run(cell)) for call in _calls(content)]


async def run_async(cell: AsyncCell, content: Iterable[object]) -> list[Any]:
    """`run`, for asyncio."""
    return [tool_result(call.id, await call.run_async(cell)) for call in _calls(content)]


def tool_result(tool_use_id: str, result: ToolResult) -> Any:
    """One `tool_result` block."""
    # The API refuses a text block that is blank.
    content = [part for part in result.content if part["type"] != "text" or part["text"].strip()]
    return {
        "type": "tool_result",
        "tool_use_id": tool_use_id,
        "content": content or [{"type": "text", "text": "(no output)"}],
        "is_error": result.is_error,
    }


def _calls(content: Iterable[object]) -> list[ModelCall]:
    return [
        ModelCall(member(block, "id"), member(block, "name"), member(block, "input"))
        for block in content
        if member(block, "type") == "tool_use"
    ]
