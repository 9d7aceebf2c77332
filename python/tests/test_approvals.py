import queue
import sys
import threading
from concurrent.futures import ThreadPoolExecutor

import pytest

import toolcell
from support import ASK_TOUCH, TOUCH, wait_until


def asking(workdir, approve, **options):
    return toolcell.Cell(
        workdir, mode="acceptEdits", settings=ASK_TOUCH, approve=approve, **options
    )


@pytest.mark.parametrize(("answer", "asked"), [(True, 2), (toolcell.Allow("cell"), 1)])
def test_an_allowed_call_runs(workdir, answer, asked):
    questions = []
    with asking(workdir, lambda question: questions.append(question) or answer) as cell:
        assert not cell.call("Bash", TOUCH).is_error
        assert not cell.call("Bash", TOUCH).is_error
    assert (workdir / "made").exists()
    assert [(q.name, q.input, q.rule) for q in questions] == [
        ("Bash", TOUCH, "Bash(touch *)")
    ] * asked


@pytest.mark.parametrize(
    "approve",
    [
        None,
        lambda _: False,
        lambda _: None,
        lambda _: "no",
        lambda _: 1,
        lambda _: toolcell.Allow,
        lambda _: toolcell.Allow("for ever"),
        lambda _: toolcell.Deny("\ud800"),
        lambda _: 1 / 0,
        lambda _: sys.exit(),
    ],
)
def test_anything_but_a_yes_is_a_refusal(workdir, approve):
    with asking(workdir, approve) as cell:
        result = cell.call("Bash", TOUCH)
    assert result.is_error and result.denials
    assert not (workdir / "made").exists()


def test_the_model_reads_the_reason_for_a_refusal(workdir):
    with asking(workdir, lambda _: toolcell.Deny("not on a Friday")) as cell:
        assert "not on a Friday" in cell.call("Bash", TOUCH).text


def test_a_question_that_times_out_is_withdrawn_and_a_late_yes_does_nothing(workdir):
    withdrawn = queue.Queue()

    def too_late(question):
        withdrawn.put(question.withdrawn.wait(20))
        return True

    with asking(workdir, too_late, approval_timeout_ms=100) as cell:
        assert cell.call("Bash", TOUCH).is_error
        assert withdrawn.get()
        assert cell.call("Bash", {"command": "ls"}).data["stdout"] == ""


def test_other_calls_go_on_during_a_question(workdir):
    asked, answer = threading.Event(), queue.Queue()
    with (
        asking(workdir, lambda _: asked.set() or answer.get()) as cell,
        ThreadPoolExecutor() as pool,
    ):
        waiting = pool.submit(cell.call, "Bash", TOUCH)
        assert asked.wait(20)
        assert cell.call("Bash", {"command": "echo on"}).data["stdout"] == "on\n"
        answer.put(True)
        assert not waiting.result().is_error


def test_a_job_gets_its_answer_while_no_call_runs(workdir):
    (workdir / "script").write_text("until [ -e go ]; do sleep 0.01; done; touch made\n")
    actions = []
    with asking(workdir, lambda question: actions.append(question.action) or True) as cell:
        cell.call("Bash", {"command": "bash script", "run_in_background": True})
        (workdir / "go").touch()
        wait_until((workdir / "made").exists)
    assert actions == ["exec"]
