import shutil
import subprocess

import pytest

import toolcell
from support import FIX, FIXED, wait_until


def with_history(kind, workdir):
    return kind(workdir, mode="acceptEdits", history=True)


def contents(workdir):
    return {path.name: path.read_text() for path in workdir.iterdir()}


def test_a_command_is_listed_shown_undone_and_redone(project):
    before = contents(project)
    with with_history(toolcell.Cell, project) as cell:
        assert cell.info.history
        assert cell.call("Bash", {"command": "ls"}).step is None
        assert cell.call("Bash", {"command": "rm *.py"}).step == 1
        [step] = cell.history()
        assert (step.step, step.summary, step.complete) == (1, "rm *.py", True)
        assert [change.kind for change in step.changes] == ["deleted", "deleted"]
        assert "-def mean(values):" in cell.diff(1)
        assert cell.undo().undone == [1]
        assert contents(project) == before
        assert cell.redo().redone == [1]
        assert contents(project) == {}


def test_the_persons_change_is_a_conflict_and_survives_force(project):
    stats, broken = project / "stats.py", contents(project)["stats.py"]
    with with_history(toolcell.Cell, project) as cell:
        cell.call("Read", {"file_path": "stats.py"})
        assert cell.call("Edit", FIX).step == 1
        stats.write_text(FIXED + "# mine\n")
        refused = cell.undo()
        assert (refused.undone, refused.conflicts) == ([], [str(stats)])
        assert cell.undo(force=True).overwritten == [str(stats)]
        assert stats.read_text() == broken
        cell.redo()
        assert stats.read_text() == FIXED + "# mine\n"


def test_a_jobs_step_outlives_its_server(project):
    before = contents(project)
    with with_history(toolcell.Cell, project) as cell:
        cell.call("Bash", {"command": "rm stats.py", "run_in_background": True})
        wait_until(lambda: not cell.job_list()[0].running)
        assert cell.job_list()[0].step == 1
    subprocess.run([toolcell.find_binary(), "undo"], cwd=project, check=True)
    assert contents(project) == before


def test_a_cell_without_history_says_so(cell):
    assert cell.call("Bash", {"command": "touch made"}).step is None
    with pytest.raises(toolcell.RequestError) as raised:
        cell.undo()
    assert raised.value.kind == "no_history"


@pytest.mark.anyio
async def test_several_steps_are_undone_at_once_in_asyncio(project, tmp_path):
    copy = shutil.copytree(project, tmp_path / "copy")
    async with with_history(toolcell.AsyncCell, project) as cell:
        await cell.call("Write", {"file_path": "new", "content": "text\n"})
        await cell.call("Bash", {"command": "mv stats.py new"})
        assert "+text" in await cell.diff(1)
        assert sorted((await cell.undo(1)).undone) == [1, 2]
        assert contents(project) == contents(copy)
        assert [step.undone for step in await cell.history()] == [True, True]
        assert sorted((await cell.redo()).redone) == [1, 2]
        assert sorted(contents(project)) == ["new", "test_stats.py"]
