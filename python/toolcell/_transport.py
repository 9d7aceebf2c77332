"""All that a cell needs of the way to its server."""

from collections.abc import Awaitable, Callable
from typing import Protocol

from ._approvals import Approver, AsyncApprover
from ._options import Json
from ._results import Output

OutputHandler = Callable[[Output], object]
AsyncOutputHandler = Callable[[Output], Awaitable[object] | object]


class Transport(Protocol):
    """Carries the requests of any number of cells and threads."""

    def request(self, method: str, params: Json, on_output: OutputHandler | None = None) -> Json:
        """Returns the result. If an exception interrupts the wait, it ends the request first."""

    def cancel(self, cell_id: str) -> None:
        """Makes the cell's running requests answer with what they have."""

    def set_approver(self, cell_id: str, approve: Approver | None) -> None:
        """Says who answers the cell's questions."""

    def close(self) -> None:
        """Ends the connection, and with it every cell."""


class AsyncTransport(Protocol):
    """`Transport`, for asyncio."""

    async def request(
        self, method: str, params: Json, on_output: AsyncOutputHandler | None = None
    ) -> Json: ...

    def cancel(self, cell_id: str) -> None: ...

    def set_approver(self, cell_id: str, approve: AsyncApprover | None) -> None: ...

    async def close(self) -> None: ...
