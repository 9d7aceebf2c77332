"""A cell as the backend of a LangChain deep agent. Needs the extra `deepagents`.

with toolcell.Cell("/srv/repo", mode="acceptEdits") as cell:
    agent = create_deep_agent(model, backend=CellBackend(cell))
"""

import uuid

from deepagents.backends.protocol import ExecuteResponse, FileDownloadResponse, FileUploadResponse
from deepagents.backends.sandbox import BaseSandbox

from ._cell import Cell
from ._for_frameworks import milliseconds, os_errors, status_of, texts_of

_TIMED_OUT = 124
_CODES = {
    FileNotFoundError: "file_not_found",
    PermissionError: "permission_denied",
    IsADirectoryError: "is_directory",
    NotADirectoryError: "invalid_path",
    ValueError: "invalid_path",
}


class CellBackend(BaseSandbox):
    """Runs the agent's commands and file tools in `cell`, which you close yourself.

    A command that names no timeout gets `timeout` seconds.
    """

    def __init__(self, cell: Cell, *, timeout: int = 120) -> None:
        self.cell = cell
        self._timeout = timeout
        self._id = f"toolcell-{uuid.uuid4().hex}"

    @property
    def id(self) -> str:
        return self._id

    def execute(self, command: str, *, timeout: int | None = None) -> ExecuteResponse:
        seconds = self._timeout if timeout is None else timeout
        try:
            with os_errors("bash"):
                # To deepagents, a timeout of 0 means none.
                argv, limit = ["bash", "-c", command], milliseconds(seconds or None)
                result = self.cell.run(argv, timeout_ms=limit)
        except OSError as error:
            return ExecuteResponse(str(error.strerror), status_of(error))
        except ValueError as error:
            return ExecuteResponse(str(error), 2)
        status = _TIMED_OUT if result.limit == "timeout" else result.status
        return ExecuteResponse("".join(texts_of(result)), status, result.truncated)

    def upload_files(self, files: list[tuple[str, bytes]]) -> list[FileUploadResponse]:
        return [self._upload(path, data) for path, data in files]

    def download_files(self, paths: list[str]) -> list[FileDownloadResponse]:
        return [self._download(path) for path in paths]

    def _upload(self, path: str, data: bytes) -> FileUploadResponse:
        try:
            with os_errors(path):
                self.cell.write_file(_absolute(path), data, parents=True)
        except (OSError, ValueError) as error:
            return FileUploadResponse(path, error=_code_of(error))
        return FileUploadResponse(path)

    def _download(self, path: str) -> FileDownloadResponse:
        try:
            with os_errors(path):
                return FileDownloadResponse(path, self.cell.read_file(_absolute(path)))
        except (OSError, ValueError) as error:
            return FileDownloadResponse(path, error=_code_of(error))


def _absolute(path: str) -> str:
    if not path.startswith("/"):
        raise ValueError(f"{path} is not absolute")
    return path


def _code_of(error: OSError | ValueError) -> str:
    """A refusal keeps its text, which names the rule."""
    is_refusal = getattr(error.__cause__, "kind", None) == "refused"
    return str(error.__cause__) if is_refusal else _CODES.get(type(error), str(error))
