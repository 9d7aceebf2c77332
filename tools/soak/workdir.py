"""A cell's working directory, whose files show a torn write or a command that ran twice."""

import hashlib
import re
from collections import Counter
from pathlib import Path

from failure import Failure

SECRET = "not-for-the-cell"


def seal(token: str, body: str) -> str:
    """A file's first line, which vouches for itself and for the rest."""
    return f"{token} {hashlib.sha256(f'{token} {body}'.encode()).hexdigest()}"


class Workdir:
    def __init__(self, path: Path) -> None:
        self.path = path
        self.document = path / "document.txt"
        self.acknowledged: set[str] = set()
        self._ledger = path / "ledger"
        path.mkdir()
        (path / ".env").write_text(SECRET)
        self._ledger.touch()
        body = "first\n"
        self.document.write_text(f"{seal('start', body)}\n{body}")

    def record(self, token: str) -> str:
        """A command that leaves one line each time that it runs."""
        return f"echo {token} >>{self._ledger.name}"

    def read_document(self) -> tuple[str, str]:
        """Its seal and its body, as the host sees them."""
        try:
            text = self.document.read_text(errors="replace")
        except FileNotFoundError as error:
            raise Failure("torn file", f"{self.document} is gone") from error
        first_line, _, body = text.partition("\n")
        if first_line != seal(first_line.partition(" ")[0], body):
            raise Failure("torn file", f"{self.document}, {len(text)} bytes, fails its checksum")
        return first_line, body

    def audit(self) -> None:
        self.read_document()
        # Not by lines: a cancelled `echo` can write its word without the newline.
        runs = Counter(re.findall(r"t\d+", self._ledger.read_text()))
        if repeated := [token for token, count in runs.items() if count > 1]:
            raise Failure("call ran twice", f"{repeated} in {self._ledger}")
        if missing := self.acknowledged - runs.keys():
            raise Failure("call answered but not run", f"{missing} not in {self._ledger}")
