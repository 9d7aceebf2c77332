"""What the server answers, as plain values."""

from collections.abc import Mapping
from dataclasses import dataclass, field, fields
from functools import cache
from typing import Any, Literal, TypeVar

from ._options import Json, Limits, Mode

Action = Literal["call", "read", "write", "exec", "connect"]
Record = TypeVar("Record")


@dataclass(frozen=True)
class CellInfo:
    """A cell as it was opened."""

    cell_id: str
    workdir: str
    mode: Mode
    isolation: str
    writes: str
    limits: Limits
    limits_by: str
    unenforced: list[str]
    warnings: list[str]
    history: bool = False


@dataclass(frozen=True)
class Tool:
    """A tool's definition, for a model."""

    name: str
    description: str
    input_schema: Json


@dataclass(frozen=True)
class Denial:
    """Something that a call was not allowed to do."""

    action: Action
    target: str
    rule: str
    source: str
    reason: str
    hint: str
    inferred: bool


@dataclass(frozen=True)
class Change:
    """A file that a call changed."""

    path: str
    kind: Literal["created", "modified", "deleted"]


@dataclass(frozen=True)
class ToolResult:
    """The outcome of a call, refusals and failures included."""

    content: list[Json]
    is_error: bool
    data: Json
    denials: list[Denial]
    changes: list[Change]
    changes_truncated: bool
    step: int | None = None

    @property
    def text(self) -> str:
        """What the model should read, without images."""
        return "\n".join(block["text"] for block in self.content if block["type"] == "text")


@dataclass(frozen=True)
class ProcessResult:
    """How a program ended. `exit_code` is None if a `signal` ended it."""

    stdout: bytes
    stderr: bytes
    exit_code: int | None
    signal: int | None
    limit: str | None
    truncated: bool
    denials: list[Denial]
    changes: list[Change]
    changes_truncated: bool
    step: int | None
    notes: list[str]

    @property
    def status(self) -> int:
        """The exit code, or 128 and the signal, as a shell gives it."""
        return 128 + (self.signal or 0) if self.exit_code is None else self.exit_code


@dataclass(frozen=True)
class FileInfo:
    """What is known of a file without opening it. `modified` is in seconds since 1970."""

    kind: Literal["file", "directory", "symlink", "other"]
    size: int
    mode: int
    modified: float


@dataclass(frozen=True)
class FileEntry(FileInfo):
    """One name in a folder."""

    name: str


@dataclass(frozen=True)
class Output:
    """A piece of a running command's output."""

    stream: Literal["stdout", "stderr"]
    text: str


@dataclass(frozen=True)
class Decision:
    """What the rules say of a call."""

    decision: Literal["allow", "ask", "deny"]
    rule: str
    source: str
    reason: str
    suggested_rule: str | None


@dataclass(frozen=True)
class ModeChange:
    """The new mode, and what became of the processes that were running."""

    mode: Mode
    paused_jobs: list[str]
    ended_jobs: list[str]
    paused_processes: list[str]
    ended_processes: list[str]


@dataclass(frozen=True)
class JobStatus:
    """The state of a background command."""

    job_id: str
    command: str
    running: bool
    exit_code: int | None
    signal: int | None
    limit: str | None
    output_file: str | None
    step: int | None = field(default=None, kw_only=True)


@dataclass(frozen=True)
class JobOutput(JobStatus):
    """A job's output; `offset` is where to go on from."""

    output: str
    offset: int
    dropped_bytes: int
    denials: list[Denial]
    changes: list[Change]
    changes_truncated: bool = False


@dataclass(frozen=True)
class Step:
    """A call or a job that changed something."""

    step: int
    time: str
    name: str
    summary: str
    changes: list[Change]
    changes_truncated: bool
    counts: Json
    undone: bool
    complete: bool
    problem: str | None
    skipped: list[str]
    running: bool
    damaged: bool


@dataclass(frozen=True)
class _Reversal:
    changes: list[Change]
    changes_truncated: bool
    conflicts: list[str]
    overwritten: list[str]
    not_restored: list[str]


@dataclass(frozen=True)
class Undone(_Reversal):
    """What an undo did. If there are `conflicts`, it did nothing."""

    undone: list[int]


@dataclass(frozen=True)
class Redone(_Reversal):
    """What a redo did. If there are `conflicts`, it did nothing."""

    redone: list[int]


_LISTS_OF_RECORDS: dict[str, type] = {"denials": Denial, "changes": Change}


@cache
def _field_names(record: Any) -> tuple[str, ...]:
    return tuple(each.name for each in fields(record) if each.init)


def parse(record: type[Record], message: Mapping[str, Any]) -> Record:
    """Ignores the fields that a newer server has added."""
    key: Any = record  # mypy does not see that a class is hashable.
    values: Json = {name: message[name] for name in _field_names(key) if name in message}
    for name in _LISTS_OF_RECORDS.keys() & values.keys():
        values[name] = [parse(_LISTS_OF_RECORDS[name], item) for item in values[name]]
    return record(**values)
