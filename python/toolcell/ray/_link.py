"""The transport from one cell's client to its node."""

import contextlib
import itertools
import json
import threading
from collections.abc import Mapping, Sequence
from typing import Any

import ray
from ray.exceptions import RayError, RayTaskError

from .. import _wire
from .._approvals import Approver, PermissionRequest, answer_for, answer_for_failure
from .._errors import ConnectionLost, RequestError, ToolcellError
from .._options import Json
from .._transport import OutputHandler
from ._errors import NodeLost
from ._hosted_cell import Progress
from ._node import node_actor
from ._reservation import release, reserve


class NodeLink:
    """Implements `Transport`. `cell/open` reserves a node, and `close` releases it."""

    def __init__(
        self,
        *,
        seed: bytes | None,
        needs: Mapping[str, float],
        timeout: float | None,
        server_args: Sequence[str],
    ) -> None:
        self._seed = seed
        self._needs = needs
        self._timeout = timeout
        self._server_args = server_args
        self._numbers = itertools.count()
        self._lost: ConnectionLost | None = None

    def request(self, method: str, params: Json, on_output: OutputHandler | None = None) -> Json:
        # The same checks as for a local cell, and nothing to pickle that the node may lack.
        params = json.loads(_wire.encode(params=params))["params"]
        if method == "cell/open":
            return self._open(params)
        if method == "cell/close":
            self.close()
            return {}
        number = next(self._numbers)
        try:
            progress: Progress = self.on_cell("start", number, method, params)
            while True:
                output, result = progress
                if on_output:
                    for piece in output:
                        on_output(piece)
                if result is not None:
                    return result
                progress = self.on_cell("follow", number)
        except BaseException:
            with contextlib.suppress(ToolcellError):
                self.on_cell("abandon", number)
            raise

    def cancel(self, cell_id: str) -> None:
        with contextlib.suppress(ConnectionLost):
            self.on_cell("cancel")

    def set_approver(self, cell_id: str, approve: Approver | None) -> None:
        if approve:
            threading.Thread(
                target=self._fetch_questions, args=[approve], name="toolcell", daemon=True
            ).start()

    def close(self) -> None:
        if self._lost:
            return
        try:
            self._wait(self._actor.close.remote(self._key))
        finally:
            self._lose(ConnectionLost("closed", "the cell is closed"))

    def on_cell(self, method: str, *args: object) -> Any:
        """Calls a method of the node's `HostedCell`."""
        if self._lost:
            raise type(self._lost)(self._lost.kind, self._lost.message, self._lost.data)
        return self._wait(self._actor.on_cell.remote(self._key, method, *args))

    def _open(self, params: Json) -> Json:
        self._reservation, self.node_id = reserve(self._needs, self._timeout)
        self._key = self._reservation.id.hex()
        seed, self._seed = self._seed, None
        try:
            self._actor = node_actor(self.node_id, self._server_args)
            info: Json = self._wait(self._actor.open.remote(self._reservation, seed, params))
        except BaseException:
            # If the cell opens even so, the node finds its reservation gone and closes it.
            self._lose(ConnectionLost("closed", "the cell did not open"))
            raise
        return info

    def _wait(self, reply: Any) -> Any:
        try:
            return ray.get(reply)
        except RayTaskError as error:
            if isinstance(error.cause, ToolcellError):
                raise error.cause from None
            raise RequestError("internal", f"the node failed: {error.cause!r}") from error
        except RayError as error:
            message = (
                f"node {self.node_id}, or toolcell's actor on it, was lost with the cell; "
                "a call that was under way may have run, and is not run again"
            )
            lost = NodeLost("node_lost", message, {"node_id": self.node_id})
            self._lose(lost)
            raise lost from error

    def _lose(self, error: ConnectionLost) -> None:
        """Releases at once, or Ray would move the reservation to a node that has no use for it."""
        if not self._lost:
            self._lost = error
            release(self._reservation)

    def _fetch_questions(self, approve: Approver) -> None:
        questions: dict[int, PermissionRequest] = {}

        def ask(number: int, question: PermissionRequest) -> None:
            try:
                answer = answer_for(approve(question))
            except BaseException as error:  # noqa: BLE001 - no call may be left waiting
                answer = answer_for_failure(error)
            questions.pop(number)
            with contextlib.suppress(ConnectionLost):
                self.on_cell("answer", number, answer)

        with contextlib.suppress(ConnectionLost):
            while event := self.on_cell("next_question"):
                number, fields = event
                if fields:
                    asked = questions[number] = PermissionRequest(**fields)
                    threading.Thread(target=ask, args=[number, asked], daemon=True).start()
                elif question := questions.get(number):
                    question.withdrawn.set()
        for question in questions.copy().values():
            question.withdrawn.set()
