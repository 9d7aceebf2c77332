import os
import re
import shutil
import tarfile
import zipfile
from pathlib import Path

import pytest

import toolcell
from ray_support import bash, git, tar_of
from toolcell.ray import Cell, Diff

pytestmark = pytest.mark.usefixtures("tidy_cluster")
CHANGES = r"""set -e
echo more >>edited; rm deleted; printf '\0\1\377' >>binary; chmod -x script
mkdir -p new/deep; head -c 300000 /dev/urandom >new/deep/random; : >empty
printf 'a\r\nb' >$':odd "name"\né'; ln -s edited link
rm -r folder; echo now a file >folder
"""


def contents(root):
    return {
        path.relative_to(root): os.readlink(path)
        if path.is_symlink()
        else (path.read_bytes(), path.stat().st_mode & 0o100)
        for path in root.rglob("*")
        if ".git" not in path.parts and not path.is_dir()
    }


@pytest.fixture
def project(tmp_path):
    project = tmp_path / "project"
    (project / "folder").mkdir(parents=True)
    for name in ["edited", "deleted", "script", "folder/file"]:
        (project / name).write_text(f"{name}\n")
    (project / "binary").write_bytes(bytes(range(256)))
    (project / "script").chmod(0o755)
    return project


def pack(project, kind):
    if kind != "bundle":
        return shutil.make_archive(str(project), kind, project)
    git(project, "init", "--quiet")
    git(project, "add", ".")
    git(project, "commit", "--quiet", "--message", "Begin")
    return git(project, "bundle", "create", "--quiet", "-", "HEAD")


@pytest.mark.parametrize("kind", ["gztar", "zip", "bundle"])
def test_the_patch_turns_the_seed_into_the_work_folder(project, kind):
    with Cell(pack(project, kind)) as cell:
        work = Path(cell.info.workdir)
        assert contents(work) == contents(project)
        assert cell.diff() == Diff(b"", [])
        bash(cell, CHANGES)
        git(project, "apply", input=cell.diff().patch)
        assert contents(project) == contents(work)
    assert not work.parent.exists()


def test_what_the_cell_commits_is_in_the_diff(project):
    with Cell(pack(project, "bundle")) as cell:
        assert bash(cell, "git log --format=%s") == "Begin\n"
        bash(cell, "echo more >>edited; git -c user.name=A -c user.email=a@b commit -am More")
        assert b"\n+more\n" in cell.diff().patch


def test_only_new_files_are_ignored():
    with Cell(tar_of((".gitignore", b"build/\n*.log\n"), ("old.log", b""))) as cell:
        bash(cell, "mkdir build; echo A >build/out; echo B >new.log; echo C >old.log; echo D >:e")
        patch = cell.diff().patch
    assert re.findall(rb"^\+\w", patch, re.MULTILINE) == [b"+D", b"+C"]


def test_the_nodes_git_runs_nothing_of_the_work_folders(tmp_path):
    ran = f"touch {tmp_path}/ran"
    config = f'[core]\nfsmonitor={ran}\n[filter "x"]\nclean={ran}\n[diff]\nexternal={ran}\n'
    repository = [(".git/config", config.encode()), (".git/HEAD", b"ref: refs/heads/main\n")]
    repository += [(".git/objects/keep", b""), (".git/refs/keep", b"")]
    with Cell(tar_of(*repository, (".gitattributes", b"* filter=x\n"))) as cell:
        bash(cell, "echo new >file; mkfifo fifo; echo x >git~1")
        diff = cell.diff()
    assert b"+new" in diff.patch
    assert diff.withheld == ["git~1"]
    assert not (tmp_path / "ran").exists()


def test_a_link_is_not_followed_out_of_the_folder(tmp_path):
    (tmp_path / "file").write_text("the node's own")
    with Cell(tar_of(("folder/file", b"seeded\n"))) as cell:
        bash(cell, f"rm -r folder; ln -s {tmp_path} folder")
        patch = cell.diff().patch
    assert b"-seeded" in patch
    assert b"the node's own" not in patch
    assert (tmp_path / "file").exists()


@pytest.mark.parametrize("writes", ["brokered", "direct"])
def test_denied_files_stay_out_of_the_diff(writes):
    seed = tar_of(
        (".env", b"SECRET\n"),
        ("keys/key", b"SECRET\n"),
        ("store/target", b"SECRET\n"),
        ("token", tarfile.SYMTYPE, "store/target"),
    )
    settings = {"permissions": {"deny": ["Read(.env)", "Read(/keys/key)", "Read(/token)"]}}
    with Cell(seed, settings=settings, writes=writes) as cell:
        cell.call("Bash", {"command": "mv keys open; mv store shop; echo shown >file"})
        Path(cell.info.workdir, ".env").write_text("SECRET, changed on the node\n")
        diff = cell.diff()
    assert b"+shown" in diff.patch
    assert b"SECRET" not in diff.patch
    moved = ["keys/key", "open/key", "shop/target", "store/target"] if writes == "direct" else []
    assert diff.withheld == [".env", *moved]


def test_a_huge_change_is_refused():
    with Cell() as cell:
        bash(cell, "truncate --size 1G huge")
        with pytest.raises(toolcell.RequestError) as refusal:
            cell.diff()
    assert refusal.value.kind == "diff_too_large"


def test_a_bad_seed_is_refused(tmp_path):
    outside = tmp_path / "outside"
    outside.mkdir()
    (tmp_path / "private").write_text("the node's own")
    with zipfile.ZipFile(tmp_path / "climbs.zip", "w") as archive:
        archive.writestr(f"../../../../../../..{outside}/file", "x")
    for seed in [
        tmp_path / "climbs.zip",
        tar_of((f"../../../../../../..{outside}/file", b"x")),
        tar_of((f"{outside}/file", b"x")),
        tar_of(("link", tarfile.SYMTYPE, str(outside)), ("link/file", b"x")),
        tar_of(("hard", tarfile.LNKTYPE, str(tmp_path / "private"))),
        tar_of(("device", tarfile.CHRTYPE, "")),
        b"# v2 git bundle\ncut short",
        b"not an archive",
        b"",
    ]:
        with pytest.raises(toolcell.SetupError) as refusal:
            Cell(seed)
        assert refusal.value.kind == "invalid_seed"
    assert list(outside.iterdir()) == []
