"""The official MCP SDK as a client of `toolcell mcp`, in each revision that it speaks."""

import asyncio
import base64
import contextlib
import os

import pytest
from mcp import Client, MCPError, StdioServerParameters
from mcp.types import ElicitResult
from mcp_types.version import (
    HANDSHAKE_PROTOCOL_VERSIONS,
    KNOWN_PROTOCOL_VERSIONS,
    is_version_at_least,
)

import toolcell
from support import FIX, FIXED, IS_SLEEPER_GONE, PNG, RUN_TESTS, SLEEPER, TOUCH, wait_until

pytestmark = pytest.mark.anyio
each_revision = pytest.mark.parametrize("revision", KNOWN_PROTOCOL_VERSIONS)
each_revision_with_elicitation = pytest.mark.parametrize(
    "revision",
    [name for name in KNOWN_PROTOCOL_VERSIONS if is_version_at_least(name, "2025-06-18")],
)


@pytest.fixture
def connect(revision, workdir, monkeypatch):
    has_handshake = revision in HANDSHAKE_PROTOCOL_VERSIONS
    if has_handshake:
        # The SDK has no option for the revision that it offers.
        monkeypatch.setattr("mcp.client.session.LATEST_HANDSHAKE_VERSION", revision)

    @contextlib.asynccontextmanager
    async def connect(**options):
        server = StdioServerParameters(
            command=toolcell.find_binary(),
            args=["mcp", "--workdir", str(workdir), "--ask", "Bash(touch made)"],
            env={"TOOLCELL_CACHE_DIR": os.environ["TOOLCELL_CACHE_DIR"]},
        )
        mode = "legacy" if has_handshake else "auto"
        async with Client(server, mode=mode, read_timeout_seconds=20, **options) as client:
            assert client.protocol_version == revision
            yield client

    return connect


@each_revision
async def test_a_bug_is_fixed(connect, project, tmp_path):
    async with connect() as client:
        tools = {tool.name: tool for tool in (await client.list_tools()).tools}
        assert tools.keys() >= {"Bash", "Read", "Edit", "Write", "Glob", "Grep"}
        assert tools["Read"].annotations.read_only_hint
        assert not tools["Bash"].annotations.read_only_hint

        failed = await client.call_tool("Bash", RUN_TESTS)
        assert failed.is_error and "6.0 != 3" in failed.content[0].text
        listed = await client.call_tool("Glob", {"pattern": "*.py"})
        assert "test_stats.py" in listed.content[0].text
        found = await client.call_tool("Grep", {"pattern": r"def mean\("})
        assert "stats.py" in found.content[0].text
        read = await client.call_tool("Read", {"file_path": "stats.py"})
        assert FIX["old_string"] in read.content[0].text
        assert not (await client.call_tool("Edit", FIX)).is_error
        assert not (await client.call_tool("Bash", RUN_TESTS)).is_error

        outside = {"file_path": str(tmp_path / "home/note"), "content": "hi"}
        assert (await client.call_tool("Write", outside)).is_error
    assert (project / "stats.py").read_text() == FIXED
    assert not (tmp_path / "home/note").exists()


@each_revision
async def test_an_image_is_an_image_and_an_unknown_tool_an_error(connect, workdir):
    (workdir / "dot.png").write_bytes(PNG)
    async with connect() as client:
        (image,) = (await client.call_tool("Read", {"file_path": "dot.png"})).content
        assert (image.mime_type, base64.b64decode(image.data)) == ("image/png", PNG)
        with pytest.raises(MCPError) as refused:
            await client.call_tool("NoSuchTool", {})
        assert refused.value.code == -32602


@each_revision
async def test_progress_arrives_while_the_command_runs(connect, workdir):
    reports = []

    async def on_progress(progress, total, message):
        reports.append((progress, message))
        if len(reports) == 2:
            (workdir / "go").touch()

    command = {"command": "until [ -e go ]; do echo working; sleep 0.05; done"}
    async with connect() as client:
        assert not (await client.call_tool("Bash", command, progress_callback=on_progress)).is_error
    assert reports[0][0] < reports[1][0]
    assert any("working" in (message or "") for _, message in reports)


@each_revision
async def test_cancellation_ends_the_command(connect, workdir):
    async with connect() as client:
        call = asyncio.create_task(client.call_tool("Bash", SLEEPER))
        await asyncio.to_thread(wait_until, (workdir / "started").exists)
        assert (await client.call_tool("Bash", IS_SLEEPER_GONE)).is_error
        call.cancel()
        with pytest.raises(asyncio.CancelledError):
            await call
        assert not (await client.call_tool("Bash", {"command": "flock -w 10 lock true"})).is_error


@each_revision_with_elicitation
async def test_only_an_accepted_yes_runs_a_call_that_a_rule_asks_about(connect, workdir):
    questions = []
    refusals = [
        ElicitResult(action="decline"),
        ElicitResult(action="cancel"),
        ElicitResult(action="decline", content={"allow": True}),
        ElicitResult(action="accept", content={"allow": False}),
        ElicitResult(action="accept", content={"allow": "true"}),
        ElicitResult(action="accept"),
    ]
    answers = [*refusals, ElicitResult(action="accept", content={"allow": True})]

    async def on_question(context, question):
        questions.append(question)
        return answers.pop(0)

    async with connect(elicitation_callback=on_question) as client:
        for _ in refusals:
            assert (await client.call_tool("Bash", TOUCH)).is_error
            assert not (workdir / "made").exists()
        assert not (await client.call_tool("Bash", TOUCH)).is_error
    assert (workdir / "made").exists() and not answers
    assert "touch made" in questions[0].message
    fields = questions[0].requested_schema["properties"]
    assert {name: field["type"] for name, field in fields.items()} == {"allow": "boolean"}


@each_revision_with_elicitation
async def test_a_question_in_the_middle_of_a_command_does_not_run_it_twice(connect, workdir):
    (workdir / "script").write_text("echo ran >> log; touch made\n")

    async def allow(context, question):
        return ElicitResult(action="accept", content={"allow": True})

    async with connect(elicitation_callback=allow) as client:
        assert not (await client.call_tool("Bash", {"command": "bash script"})).is_error
    assert (workdir / "made").exists() and (workdir / "log").read_text() == "ran\n"


@each_revision
async def test_a_client_that_cannot_be_asked_is_refused(connect, workdir):
    async with connect() as client:
        assert (await client.call_tool("Bash", TOUCH)).is_error
    assert not (workdir / "made").exists()
