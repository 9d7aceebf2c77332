"""What the frameworks' backends share: they expect a shell's statuses and Python's own errors."""

import errno
from collections.abc import Iterator
from contextlib import contextmanager

from ._errors import RequestError
from ._results import ProcessResult

CANNOT_RUN = 126
NOT_FOUND = 127


@contextmanager
def os_errors(path: str) -> Iterator[None]:
    """Turns a raw method's error into the `OSError` that the same failure gives on the host."""
    try:
        yield
    except RequestError as error:
        if error.kind == "refused":
            raise PermissionError(errno.EACCES, error.message, path) from error
        if error.kind == "io_failed":
            raise OSError(error.data["errno"], error.message, path) from error
        if error.kind == "invalid_params":
            raise ValueError(error.message) from error
        raise


def status_of(error: OSError) -> int:
    """What a shell gives for a program that did not start."""
    return NOT_FOUND if isinstance(error, FileNotFoundError) else CANNOT_RUN


def texts_of(result: ProcessResult) -> tuple[str, str]:
    """Both streams. The second ends with toolcell's notes, so that a model learns of refusals."""
    stdout, stderr = (stream.decode(errors="replace") for stream in (result.stdout, result.stderr))
    if result.notes and stderr and not stderr.endswith("\n"):
        stderr += "\n"
    return stdout, stderr + "".join(f"[toolcell] {note}\n" for note in result.notes)


def milliseconds(seconds: float | None) -> int | None:
    return None if seconds is None else max(1, round(seconds * 1000))
