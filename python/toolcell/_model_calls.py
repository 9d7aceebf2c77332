"""Runs what a model asked for. The model's mistakes become results, so that it can correct them."""

import json
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

from ._async_cell import AsyncCell
from ._cell import Cell
from ._errors import UnsendableError
from ._results import ToolResult


@dataclass(frozen=True)
class ModelCall:
    """A tool call in no API's shape. `arguments` is an object, or the JSON text of one."""

    id: str
    name: str
    arguments: object

    def run(self, cell: Cell) -> ToolResult:
        try:
            return cell.call(self.name, self._input(), tool_use_id=self.id)
        except UnsendableError as error:
            return _failure(error)

    async def run_async(self, cell: AsyncCell) -> ToolResult:
        try:
            return await cell.call(self.name, self._input(), tool_use_id=self.id)
        except UnsendableError as error:
            return _failure(error)

    def _input(self) -> Mapping[str, Any]:
        arguments = self.arguments
        if isinstance(arguments, str):
            try:
                arguments = json.loads(arguments or "{}")
            except (ValueError, RecursionError) as error:
                raise UnsendableError("invalid_params", f"not valid JSON: {error}") from None
        if not isinstance(arguments, Mapping):
            raise UnsendableError("invalid_params", "not a JSON object")
        return arguments


def member(item: object, name: str) -> Any:
    """A field of an SDK's object or of a dict, or None."""
    return item.get(name) if isinstance(item, Mapping) else getattr(item, name, None)


def _failure(error: UnsendableError) -> ToolResult:
    text = f"[toolcell] Nothing ran, because of the arguments: {error}"
    content = [{"type": "text", "text": text}]
    return ToolResult(
        content, is_error=True, data={}, denials=[], changes=[], changes_truncated=False
    )
