"""Finds the toolcell program."""

import os
import shutil
from collections.abc import Iterator
from importlib import metadata
from pathlib import Path

from ._errors import SetupError
from ._options import StrPath


def find_binary(binary: StrPath | None = None) -> str:
    """Returns `binary`, else $TOOLCELL_BINARY, else the wheel's program, else the one on PATH."""
    chosen = binary or os.environ.get("TOOLCELL_BINARY")
    for candidate in [os.fspath(chosen)] if chosen else _usual_places():
        if found := shutil.which(candidate):
            return os.path.abspath(found)
    problem = f"{chosen} is not a program" if chosen else "the toolcell program was not found"
    raise SetupError("binary_not_found", f"{problem}; install the wheel, or set TOOLCELL_BINARY")


def _usual_places() -> Iterator[str]:
    site = Path(__file__).parent.parent
    # Only this copy's record: another installed version may speak another protocol.
    for distribution in metadata.distributions(name="toolcell", path=[str(site)]):
        yield str(site / "bin/toolcell")  # `pip install --target` records a wrong path.
        for file in distribution.files or []:
            if file.parts[-2:] == ("bin", "toolcell"):
                yield str(file.locate())
    yield "toolcell"
