"""An open cell, and whether a kill excuses what goes wrong in it."""

from collections.abc import Iterator
from contextlib import contextmanager

from connection import Connection, Json
from failure import Failure
from tally import Tally
from workdir import Workdir

MODE = "acceptEdits"
DENY = ["Read(.env)", "Read(**/*.pem)", "Edit(vendor/**)", "Bash(git push *)"]


class Unexpected(Exception):
    """A reply that only a kill in its cell can excuse."""


class Cell:
    def __init__(self, connection: Connection, name: str, workdir: Workdir, tally: Tally) -> None:
        self.connection = connection
        self.name = name
        self.workdir = workdir
        self.tally = tally
        self._kills_begun = 0
        self._kills_ended = 0

    @classmethod
    async def open(
        cls, connection: Connection, workdir: Workdir, isolation: str, tally: Tally
    ) -> "Cell":
        params = {
            "workdir": str(workdir.path),
            "mode": MODE,
            "isolation": isolation,
            "history": tally.cells.total() % 2 == 1,
            "settings": {"permissions": {"deny": DENY}},
        }
        reply = await connection.request("cell/open", params)
        if "error" in reply:
            raise Failure("cell did not open", reply["error"])
        opened = reply["result"]
        tally.cells[f"{opened['isolation']} ({opened['limits_by']})"] += 1
        return cls(connection, opened["cell_id"], workdir, tally)

    async def request(
        self, method: str, cancel_after: float | None = None, **params: object
    ) -> Json:
        params["cell_id"] = self.name
        reply = await self.connection.request(method, params, cancel_after)
        if "error" not in reply:
            return dict(reply["result"])
        if reply["error"]["data"]["kind"] == "internal":
            raise Failure("internal error", reply["error"])
        raise Unexpected(f"{method} gave {reply['error']}")

    async def attempt(self, tool: str, cancel_after: float | None = None, **given: object) -> Json:
        """A tool call that may be refused or fail."""
        self.tally.calls[tool] += 1
        return await self.request("tool/call", cancel_after, name=tool, input=given)

    async def call(self, tool: str, **given: object) -> Json:
        """A tool call that must succeed."""
        result = await self.attempt(tool, None, **given)
        if result["is_error"]:
            raise Unexpected(f"{tool} gave {result['content']}")
        return result

    @contextmanager
    def under_attack(self) -> Iterator[None]:
        self._kills_begun += 1
        try:
            yield
        finally:
            self._kills_ended += 1

    @contextmanager
    def excusing_kills(self) -> Iterator[None]:
        """Lets an unexpected reply pass only if a kill in this very cell overlapped the block."""
        ended_before = self._kills_ended
        try:
            yield
        except Unexpected as error:
            if self._kills_begun == ended_before:
                history = f"{self.workdir.path.name}, after {ended_before} kills in it"
                raise Failure("wrong result", f"{history}: {error}") from error
            self.tally.spoilt_by_kills += 1
