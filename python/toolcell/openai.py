"""Translates to and from OpenAI's Chat Completions and Responses APIs.

The lists hold dicts. They are typed as `Any`, which fits the SDK's types without importing it.
"""

from collections.abc import Iterable
from typing import Any

from ._async_cell import AsyncCell
from ._cell import Cell
from ._model_calls import ModelCall, member
from ._options import Json
from ._results import Tool, ToolResult

__all__ = [
    "chat_result",
    "chat_tools",
    "responses_result",
    "responses_tools",
    "run_chat",
    "run_chat_async",
    "run_responses",
    "run_responses_async",
]


def chat_tools(definitions: Iterable[Tool]) -> list[Any]:
    """The `tools` of a Chat Completions request, from `cell.tools()`."""
    return [{"type": "function", "function": _function(tool)} for tool in definitions]


def run_chat(cell: Cell, tool_calls: Iterable[object] | None) -> list[Any]:
    """Runs a message's `tool_calls` in order, and gives the messages to add."""
    return [chat_result(call.id, call.run(cell)) for call in _chat_calls(tool_calls)]


async def run_chat_async(cell: AsyncCell, tool_calls: Iterable[object] | None) -> list[Any]:
    """`run_chat`, for asyncio."""
    return [chat_result(call.id, await call.run_async(cell)) for call in _chat_calls(tool_calls)]


def chat_result(tool_call_id: str, result: ToolResult) -> Any:
    """One `tool` message. It cannot hold an image, so it says that one was left out."""
    text = _text(result)
    if _images(result):
        text = f"{text}\n[toolcell] This is an image, which a tool message cannot hold.".lstrip()
    return {"role": "tool", "tool_call_id": tool_call_id, "content": text}


def responses_tools(definitions: Iterable[Tool]) -> list[Any]:
    """The `tools` of a Responses request, from `cell.tools()`."""
    # Strict mode would make every optional input required.
    return [{"type": "function", **_function(tool), "strict": False} for tool in definitions]


def run_responses(cell: Cell, output: Iterable[object]) -> list[Any]:
    """Runs the function calls in a response's `output` in order, and gives the items to add."""
    return [responses_result(call.id, call.run(cell)) for call in _response_calls(output)]


async def run_responses_async(cell: AsyncCell, output: Iterable[object]) -> list[Any]:
    """`run_responses`, for asyncio."""
    calls = _response_calls(output)
    return [responses_result(call.id, await call.run_async(cell)) for call in calls]


def responses_result(call_id: str, result: ToolResult) -> Any:
    """One `function_call_output` item."""
    text = _text(result)
    parts = [
        {"type": "input_image", "image_url": f"data:{image['media_type']};base64,{image['data']}"}
        for image in _images(result)
    ]
    if parts and text:
        parts.append({"type": "input_text", "text": text})
    return {"type": "function_call_output", "call_id": call_id, "output": parts or text}


def _function(tool: Tool) -> Json:
    return {"name": tool.name, "description": tool.description, "parameters": tool.input_schema}


def _text(result: ToolResult) -> str:
    # Neither API has a field that marks a failure.
    return f"Error: {result.text}" if result.is_error else result.text


def _images(result: ToolResult) -> list[Json]:
    return [block["source"] for block in result.content if block["type"] == "image"]


def _chat_calls(tool_calls: Iterable[object] | None) -> list[ModelCall]:
    return [
        ModelCall(member(call, "id"), member(function, "name"), member(function, "arguments"))
        for call in tool_calls or []
        if (function := member(call, "function"))
    ]


def _response_calls(output: Iterable[object]) -> list[ModelCall]:
    return [
        ModelCall(member(item, "call_id"), member(item, "name"), member(item, "arguments"))
        for item in output
        if member(item, "type") == "function_call"
    ]
