"""A server for any number of cells."""

from __future__ import annotations

from collections.abc import Sequence
from typing import TYPE_CHECKING

from ._connection import Connection
from ._endpoint import Endpoint
from ._options import StrPath
from ._transport import Transport
from ._wire import check_protocol

if TYPE_CHECKING:
    from typing_extensions import Self


class Server:
    """Starts `toolcell serve` with `args`, or connects to the one that listens on `socket`.

    Pass it to `Cell` as `server`. `pid` is that of the process that was started, if any.
    """

    def __init__(
        self,
        *,
        socket: StrPath | None = None,
        binary: StrPath | None = None,
        audit_log: StrPath | None = None,
        args: Sequence[str] = (),
    ) -> None:
        endpoint = Endpoint(path=socket, binary=binary, audit_log=audit_log, args=args)
        self.pid = endpoint.process.pid if endpoint.process else None
        self.transport: Transport = Connection(endpoint)
        try:
            info = self.transport.request("server/info", {})
            check_protocol(info)
        except BaseException:
            self.close()
            raise
        self.version: str = info["version"]

    def close(self) -> None:
        """Closes this client's cells, and ends the process if it was started here."""
        self.transport.close()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()
