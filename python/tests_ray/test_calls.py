"""The interface of `toolcell.Cell`, across the cluster."""

import threading
from concurrent.futures import ThreadPoolExecutor

import pytest

import toolcell
from ray_support import bash
from toolcell.ray import Cell

pytestmark = pytest.mark.usefixtures("tidy_cluster")
SLEEPER = {"command": "flock lock bash -c 'echo started; exec sleep 50'"}
ASK_TOUCH = {"permissions": {"ask": ["Bash(touch *)"]}}


def test_tools_modes_and_jobs():
    with Cell(mode="acceptEdits") as cell:
        assert "Bash" in [tool.name for tool in cell.tools()]
        written = cell.call("Write", {"file_path": "a", "content": "one"})
        assert written.changes == [toolcell.Change(f"{cell.info.workdir}/a", "created")]
        job = cell.call("Bash", {"command": "cat", "run_in_background": True}).data["job_id"]
        cell.job_input(job, "hello\n")
        assert cell.job_output(job, wait_ms=5000).output == "hello\n"
        assert not cell.job_stop(job).running
        cell.set_mode("plan")
        assert cell.check("Write", {"file_path": "a", "content": ""}).decision == "deny"


def test_errors_keep_their_types():
    with pytest.raises(toolcell.RequestError) as misspelt:
        Cell(moed="plan")
    assert misspelt.value.kind == "invalid_params"
    with Cell() as cell, pytest.raises(toolcell.UnsendableError):
        cell.call("Bash", {"command": object()})
    with pytest.raises(toolcell.ConnectionLost) as closed:
        cell.tools()
    assert closed.value.kind == "closed"


def test_output_streams_and_a_call_can_be_cancelled():
    with Cell() as cell:
        result = cell.call("Bash", SLEEPER, on_output=lambda _: cell.cancel())
    assert result.data["cancelled"]
    assert result.data["stdout"] == "started\n"


def test_an_interruption_ends_the_command():
    def interrupt(_):
        raise KeyboardInterrupt

    with Cell() as cell:
        with pytest.raises(KeyboardInterrupt):
            cell.call("Bash", SLEEPER, on_output=interrupt)
        assert bash(cell, "flock --nonblock lock echo free") == "free\n"


def test_questions_are_answered_by_the_client():
    def approve(question):
        return question.input["command"] == "touch yes" or toolcell.Deny("Not that one.")

    with Cell(approve=approve, settings=ASK_TOUCH) as cell:
        bash(cell, "touch yes")
        assert "Not that one." in cell.call("Bash", {"command": "touch no"}).text
        assert bash(cell, "ls") == "yes\n"


def test_a_question_is_withdrawn_with_its_call():
    asked, withdrawn = threading.Event(), threading.Event()

    def approve(question):
        asked.set()
        if question.withdrawn.wait(20):
            withdrawn.set()
        return True

    with Cell(approve=approve, settings=ASK_TOUCH) as cell, ThreadPoolExecutor() as pool:
        call = pool.submit(cell.call, "Bash", {"command": "touch late"})
        assert asked.wait(20)
        cell.cancel()
        assert withdrawn.wait(20)
        assert call.result().is_error
        assert bash(cell, "ls") == ""
