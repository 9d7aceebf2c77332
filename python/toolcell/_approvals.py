"""Questions from the server, and the answers that a callback may give."""

import logging
import threading
from collections.abc import Awaitable, Callable
from dataclasses import dataclass, field
from typing import Literal

from ._options import Json
from ._results import Action

_log = logging.getLogger("toolcell")


@dataclass(frozen=True)
class PermissionRequest:
    """A call, or a process in the middle of one, that waits for approval."""

    cell_id: str
    name: str
    input: Json
    action: Action
    target: str
    reason: str
    rule: str
    source: str
    suggested_rule: str | None
    withdrawn: threading.Event = field(
        default_factory=threading.Event, init=False, repr=False, compare=False
    )
    """Set once no answer is wanted any more."""


@dataclass(frozen=True)
class Allow:
    """Lets it go on. `remember` spares the question in this cell, or in the local settings."""

    remember: Literal["cell", "local"] | None = None


@dataclass(frozen=True)
class Deny:
    """Refuses it. The model reads `message`."""

    message: str | None = None

    def __bool__(self) -> bool:
        return False


Approval = bool | Allow | Deny
Approver = Callable[[PermissionRequest], Approval]
AsyncApprover = Callable[[PermissionRequest], Awaitable[Approval] | Approval]


def answer_for(approval: object) -> Json:
    """Only an explicit yes allows: a truthy value such as "no" does not."""
    match approval:
        case True | Allow(remember=None):
            return {"decision": "allow"}
        case Allow(remember="cell" | "local" as remember):
            return {"decision": "allow", "remember": remember}
        case False | Deny(message=None):
            return {"decision": "deny"}
        case Deny(message=str(message)):
            return {"decision": "deny", "message": message.encode(errors="replace").decode()}
    _log.error("refused: the approval callback returned %r, not a bool, Allow or Deny", approval)
    return {"decision": "deny"}


def answer_for_failure(error: BaseException) -> Json:
    """The error goes to the log only, since its text may not be for the model to read."""
    _log.error("refused: the approval callback raised an error", exc_info=error)
    return {"decision": "deny"}
