"""Downloads a suite and what it depends on, with each registry's own client."""

import os
import shlex
import shutil
import subprocess
import tempfile
from collections.abc import Sequence
from pathlib import Path

from .catalog import Suite

# The suites run on Debian's Python, so its pip must choose the wheels.
PIP_DOWNLOAD = ("/usr/bin/python3", "-m", "pip", "download", "--quiet", "--no-deps")
# npm has no way to pin what a package depends on, short of a lock file, but it takes a date.
NPM_INSTALL = ("npm", "install", "--ignore-scripts", "--no-audit", "--before", "2025-06-01")


def output_of(*command: str | Path, cwd: Path | None = None) -> str:
    return subprocess.run(command, cwd=cwd, check=True, capture_output=True, text=True).stdout


def install_packages(names: Sequence[str]) -> None:
    listing = output_of("dpkg-query", "--show", "--showformat", "${db:Status-Abbrev}${Package}\n")
    if missing := [name for name in names if f"ii {name}" not in listing.splitlines()]:
        output_of("apt-get", "update")
        install = ("apt-get", "install", "--yes", "--no-install-recommends")
        output_of("env", "DEBIAN_FRONTEND=noninteractive", *install, *missing)


def fetch(suite: Suite, store: Path, work: Path, tools: Path) -> None:
    """Puts the suite's files in `work`, and the programs that only it needs in `tools`."""
    with tempfile.TemporaryDirectory(dir=store) as name:
        scratch = Path(name)
        match suite.source.split():
            case ["debian", release, package, version]:
                _unpack(_debian_source(store, release, package, version, scratch), work)
            case ["pypi", package, version]:
                pin = f"{package}=={version}"
                output_of(*PIP_DOWNLOAD, "--no-binary", package, "--dest", scratch, pin)
                _unpack(next(scratch.iterdir()), work)
            case ["npm", package, version]:
                output_of("npm", "pack", f"{package}@{version}", cwd=scratch)
                _unpack(next(scratch.iterdir()), work)
            case ["crate", package, version]:
                _crate(package, version, work)
            case ["installed", _, _]:
                pass
            case _:
                raise ValueError(f"{suite.name} has an unknown source: {suite.source}")
        if suite.npm:
            # In a folder of its own, or npm would add the project's linters and release tools.
            output_of(*NPM_INSTALL, "--prefix", scratch, *suite.npm)
            shutil.move(scratch / "node_modules", work)
    if suite.pip:
        output_of(*PIP_DOWNLOAD, "--only-binary", ":all:", "--dest", work / "wheels", *suite.pip)
    if suite.conda:
        create = ("micromamba", "create", "--yes", "--always-copy", "--channel", "conda-forge")
        places = ("--prefix", tools / "conda", "--relocate-prefix", "/opt/conda")
        output_of(*create, *places, *suite.conda)


def _unpack(archive: Path, work: Path) -> None:
    output_of("tar", "--extract", "--strip-components=1", "--file", archive, "--directory", work)


def _crate(package: str, version: str, work: Path) -> None:
    # Outside any workspace, whose own copy cargo would prefer.
    output_of("cargo", "info", f"{package}@{version}", cwd=Path("/"))
    home = Path(os.environ.get("CARGO_HOME", Path.home() / ".cargo"))
    _unpack(next(home.glob(f"registry/cache/*/{package}-{version}.crate")), work)
    with (work / "Cargo.toml").open("a") as manifest:
        manifest.write("\n[workspace]\n")
    config = output_of("cargo", "vendor", "--locked", cwd=work)
    (work / ".cargo").mkdir(exist_ok=True)
    (work / ".cargo/config.toml").write_text(config)


def _debian_source(store: Path, release: str, package: str, version: str, into: Path) -> Path:
    """Takes upstream's archive alone, which stays the same when Debian updates the package."""
    apt = ("apt-get", *_source_lists(store, release))
    listing = output_of(*apt, "source", "--quiet=2", "--print-uris", package)
    for line in listing.splitlines():
        if f" {package}_{version}.orig.tar." in line and ".asc " not in line:
            address, name, _size, checksum = shlex.split(line)
            output_of("/usr/lib/apt/apt-helper", "download-file", address, into / name, checksum)
            return into / name
    raise LookupError(f"Debian {release} no longer has {package} {version}")


def _source_lists(store: Path, release: str) -> list[str]:
    """apt's options for an index of source packages, kept apart from the system's."""
    folder = store / "apt" / release
    options = [
        f"--option=Dir::Etc::SourceList={folder}/sources.list",
        "--option=Dir::Etc::SourceParts=-",
        f"--option=Dir::State::Lists={folder}/lists",
        f"--option=Dir::Cache={folder}",
    ]
    targets = ("apt-get", "indextargets", "--no-release-info", "--format", "$(REPO_URI)")
    mirror = output_of(*targets, "Release: bookworm").split()[0]
    keyring = "/usr/share/keyrings/debian-archive-keyring.gpg"
    (folder / "lists/partial").mkdir(parents=True, exist_ok=True)
    (folder / "sources.list").write_text(f"deb-src [signed-by={keyring}] {mirror} {release} main\n")
    output_of("apt-get", *options, "update")
    return options
