import json
import os
import subprocess
import sys
import threading
from http.server import BaseHTTPRequestHandler, HTTPServer

import pytest

import toolcell
from support import ASK_TOUCH, EXAMPLES, FIX, FIXED, RUN_TESTS, TOUCH

KEY = "made-up-key"


class MessagesApi(BaseHTTPRequestHandler):
    """Gives the server's `replies` in turn, and keeps its `requests`."""

    def do_POST(self):
        request = json.loads(self.rfile.read(int(self.headers["content-length"])))
        self.server.requests.append({**request, "headers": str(self.headers)})
        stop_reason, block = self.server.replies.pop(0)
        reply = {
            "id": "msg_1",
            "type": "message",
            "role": "assistant",
            "model": request["model"],
            "content": [block],
            "stop_reason": stop_reason,
            "usage": {"input_tokens": 1, "output_tokens": 1},
        }
        self.send_response(200)
        self.send_header("content-type", "application/json")
        self.end_headers()
        self.wfile.write(json.dumps(reply).encode())


@pytest.fixture
def api():
    with HTTPServer(("127.0.0.1", 0), MessagesApi) as server:
        server.requests = []
        threading.Thread(target=server.serve_forever, args=[0.01]).start()
        yield server
        server.shutdown()


def use(name, tool_input, stop_reason="tool_use"):
    return stop_reason, {"type": "tool_use", "id": "use_1", "name": name, "input": tool_input}


def run(*command, **variables):
    """With a fresh environment, so that no real key or proxy can be picked up."""
    kept = {name: os.environ[name] for name in ["PATH", "HOME", "TOOLCELL_CACHE_DIR"]}
    env = {**kept, "TOOLCELL_BINARY": toolcell.find_binary(), **variables}
    return subprocess.run(
        command, env=env, stdin=subprocess.DEVNULL, capture_output=True, text=True, check=False
    )


def run_loop(api, workdir, *flags):
    command = [sys.executable, EXAMPLES / "anthropic_loop.py", workdir, "Fix the test.", *flags]
    url = f"http://127.0.0.1:{api.server_port}"
    return run(*command, ANTHROPIC_API_KEY=KEY, ANTHROPIC_BASE_URL=url)


def test_the_anthropic_loop_fixes_a_bug(api, project):
    api.replies = [
        use("Bash", RUN_TESTS),
        use("Read", {"file_path": "stats.py"}),
        use("Edit", FIX),
        use("Bash", RUN_TESTS),
        use("Bash", {"command": "env"}),
        ("end_turn", {"type": "text", "text": "Fixed.\x1b[2J"}),
    ]
    ran = run_loop(api, project)
    assert ran.returncode == 0, ran.stderr
    assert ran.stdout.endswith("Fixed.\\x1b[2J\n")
    assert (project / "stats.py").read_text() == FIXED
    last = api.requests[-1]
    assert KEY in last["headers"] and KEY not in json.dumps(last["messages"])
    assert "Edit" in [tool["name"] for tool in last["tools"]]
    results = [message["content"][0] for message in last["messages"][2::2]]
    assert [result["is_error"] for result in results] == [True, False, False, False, False]


def test_the_anthropic_loop_stops_at_its_limit(api, workdir):
    api.replies = [use("Bash", {"command": "true"})] * 5
    ran = run_loop(api, workdir, "--max-steps", "3")
    assert ran.returncode == 1 and "limit of 3 steps" in ran.stderr
    assert len(api.requests) == 3


def test_the_anthropic_loop_runs_no_call_that_was_cut_short(api, workdir):
    api.replies = [use("Bash", TOUCH, stop_reason="max_tokens")]
    ran = run_loop(api, workdir)
    assert ran.returncode == 1 and "max_tokens" in ran.stderr
    assert not (workdir / "made").exists()


def test_the_node_client_runs_a_command(workdir):
    ran = run("node", EXAMPLES / "client.mjs", workdir, "echo 'é\u2028'; touch made; exit 3")
    assert (ran.returncode, ran.stdout) == (3, "é\u2028\n")
    assert ran.stderr == f'created: "{workdir}/made"\n'


def test_the_node_client_reports_errors(workdir):
    ran = run("node", EXAMPLES / "client.mjs", workdir / "missing", "true")
    assert ran.returncode == 1 and "missing" in ran.stderr
    ran = run("node", EXAMPLES / "client.mjs", workdir, "true", TOOLCELL_BINARY=workdir / "none")
    assert ran.returncode == 1 and "ENOENT" in ran.stderr


def test_the_node_client_answers_questions(workdir):
    script = """
        const { Toolcell } = await import(process.env.CLIENT);
        const answers = [() => "yes", () => { throw new Error() }, () => true];
        const toolcell = new Toolcell({ approve: () => answers.shift()() });
        const { cell_id } = await toolcell.request("cell/open", JSON.parse(process.env.OPTIONS));
        while (answers.length) {
            const call = { cell_id, name: "Bash", input: { command: "touch made" } };
            console.log((await toolcell.request("tool/call", call)).is_error);
        }
        await toolcell.close();"""
    options = {"workdir": str(workdir), "mode": "acceptEdits", "settings": ASK_TOUCH}
    variables = {
        "CLIENT": (EXAMPLES / "client.mjs").as_uri(),
        "OPTIONS": json.dumps({**options, "approvals": True}),
    }
    ran = run("node", "--input-type=module", "--eval", script, **variables)
    assert ran.stdout.split() == ["true", "true", "false"], ran.stderr
