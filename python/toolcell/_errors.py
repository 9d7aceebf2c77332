"""What the client raises. A refused or failed tool is a result, never one of these."""

from typing import Any


class ToolcellError(Exception):
    """The base of all errors. Match on `kind`; `data` holds the server's details."""

    def __init__(self, kind: str, message: str, data: dict[str, Any] | None = None) -> None:
        # With every argument in `args`, an error survives pickling.
        super().__init__(kind, message, data)
        self.kind = kind
        self.message = message
        self.data = data or {}

    def __str__(self) -> str:
        return self.message


class RequestError(ToolcellError):
    """The request was wrong, or the server could not carry it out."""


class UnsendableError(RequestError):
    """The request is not JSON that the server can read, so it was not sent."""


class SetupError(ToolcellError):
    """The server could not be started or reached, or a cell could not be set up."""


class ConnectionLost(ToolcellError):
    """The server has gone or was closed, and its cells with it."""
