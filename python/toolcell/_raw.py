"""What both clients need for the raw methods, whose bytes travel as Base64."""

import io
from binascii import a2b_base64
from collections.abc import Iterator, Mapping, Sequence
from typing import IO

from ._options import Json, StrPath
from ._results import ProcessResult, parse
from ._wire import Binary

# From 1 MiB on, the server starts a new process for each piece.
PIECE_BYTES = 768 << 10
_OWNER_WRITES = 0o200


def run_params(
    argv: Sequence[StrPath],
    cwd: StrPath | None,
    env: Mapping[str, str] | None,
    stdin: bytes,
    timeout_ms: int | None,
    max_output_bytes: int | None,
) -> Json:
    if isinstance(argv, str):
        raise TypeError('argv is a list of words; for a script, pass ["bash", "-c", script]')
    return {
        "argv": argv,
        "cwd": cwd,
        "env": env or {},
        "stdin": Binary(stdin),
        "timeout_ms": timeout_ms,
        "max_output_bytes": max_output_bytes,
    }


def process_result(answer: Json) -> ProcessResult:
    streams = {name: a2b_base64(answer[name]) for name in ("stdout", "stderr")}
    return parse(ProcessResult, answer | streams)


def write_params(
    path: StrPath, data: bytes | IO[bytes], append: bool, mode: int | None, parents: bool
) -> Iterator[Json]:
    """One request for each piece. The file stays writable until the last."""
    if isinstance(data, str):
        raise TypeError("data is bytes or an open file; encode a text first")
    source = io.BytesIO(data) if isinstance(data, bytes | bytearray | memoryview) else data
    piece = source.read(PIECE_BYTES)
    while True:
        following = source.read(PIECE_BYTES)
        yield {
            "path": path,
            "data": Binary(piece),
            "append": append,
            "mode": mode | _OWNER_WRITES if following and mode is not None else mode,
            "parents": parents,
        }
        if not following:
            return
        piece, append = following, True


class Reading:
    """Where a read in pieces has got to."""

    def __init__(self, path: StrPath, offset: int, length: int | None) -> None:
        self._path, self._offset = path, offset
        self._end = None if length is None else offset + length
        self.is_done = False

    def params(self) -> Json:
        left = PIECE_BYTES if self._end is None else self._end - self._offset
        return {"path": self._path, "offset": self._offset, "length": min(left, PIECE_BYTES)}

    def take(self, answer: Json) -> bytes:
        # Not by the length of the data, which redaction can change.
        self._offset += self.params()["length"]
        self.is_done = self._offset >= answer["size"] or self._offset == self._end
        return a2b_base64(answer["data"])
