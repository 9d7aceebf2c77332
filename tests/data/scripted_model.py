"""Runs an agent against a scripted model on loopback, and prints what happened as JSON.

Standard input is a JSON object:

- `argv`: the agent. It finds the model by ANTHROPIC_BASE_URL, or at http://127.0.0.1:8080/v1.
- `scripts`: for a word in a conversation's first prompts, the calls that the model makes there, one in each
  turn, as [tool, input]. In an input, <<pattern>> stands for its group's last match in the results so far.
- `certificate`: a file with a certificate and its key. The model then also answers at https://localhost:8443.
- `typing`: runs the agent on a terminal. For each [awaited text, keys], it waits until the text
  has been shown and all is still, and then types. With `./NAME` for the text, it waits for that file.
"""

import fcntl
import json
import os
import pty
import re
import select
import signal
import socket
import ssl
import struct
import subprocess
import sys
import termios
import threading
import time
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

PORT = 8080
PATIENCE = 90
plan = json.load(sys.stdin)
seen = {"results": {}, "tools": {}, "requests": [], "keys": []}


def text_of(content):
    if isinstance(content, list):
        return "\n".join(part.get("text", f"<{part.get('type')}>") for part in content)
    return content or ""


def next_call(prompts, results, tools):
    """The call to make after these results, or None at the end."""
    word = next((word for word in plan["scripts"] if word in prompts), None)
    if word is None or not tools:
        return None
    seen["results"][word], seen["tools"][word] = results, tools
    if len(results) >= len(plan["scripts"][word]):
        return None
    name, given = plan["scripts"][word][len(results)]

    def look_up(match):
        return (re.findall(json.loads(f'"{match[1]}"'), "\n".join([prompts, *results])) or ["?"])[
            -1
        ]

    return (
        f"call_{word}_{len(results)}",
        name,
        json.loads(re.sub("<<(.*?)>>", look_up, json.dumps(given))),
    )


def anthropic_events(request):
    blocks = [
        {"type": "text", "text": block} if isinstance(block, str) else block
        for message in request["messages"]
        if message["role"] != "assistant"
        for block in (
            message["content"] if isinstance(message["content"], list) else [message["content"]]
        )
    ]
    answers = [block for block in blocks if block["type"] == "tool_result"]
    results = ["ERROR: " * bool(it.get("is_error")) + text_of(it.get("content")) for it in answers]
    prompts = text_of([block for block in blocks if block["type"] == "text"])
    system = text_of(request.get("system"))
    call = next_call(
        f"{system}\n{prompts}", results, [tool["name"] for tool in request.get("tools", [])]
    )
    block, delta = {"type": "text", "text": ""}, {"type": "text_delta", "text": "All finished."}
    if call:
        block = {"type": "tool_use", "id": call[0], "name": call[1], "input": {}}
        delta = {"type": "input_json_delta", "partial_json": json.dumps(call[2])}
    usage = {"input_tokens": 1, "output_tokens": 1}
    message = {"type": "message", "role": "assistant", "model": request["model"], "content": []}
    return [
        {
            "type": "message_start",
            "message": {**message, "id": f"msg_{len(seen['requests'])}", "usage": usage},
        },
        {"type": "content_block_start", "index": 0, "content_block": block},
        {"type": "content_block_delta", "index": 0, "delta": delta},
        {"type": "content_block_stop", "index": 0},
        {
            "type": "message_delta",
            "delta": {"stop_reason": "tool_use" if call else "end_turn"},
            "usage": usage,
        },
        {"type": "message_stop"},
    ]


def openai_events(request):
    items = request["input"]
    results = [
        text_of(item["output"]) for item in items if item.get("type", "").endswith("_output")
    ]
    # The first request of a subagent has its task as a message from its parent.
    tasks = [item for item in items if item.get("role") == "user" or item.get("author") == "/root"]
    prompts = json.dumps([item["content"] for item in tasks])
    offered = request.get("tools", []) + [tool for item in items for tool in item.get("tools", [])]
    tools = [
        f"{tool['name']}.{inner['name']}" if inner else tool.get("name", tool["type"])
        for tool in offered
        for inner in tool.get("tools", [None])
    ]
    call = next_call(prompts, results, tools)
    item = {
        "type": "message",
        "role": "assistant",
        "content": [{"type": "output_text", "text": "All finished."}],
    }
    if call:
        namespace, _, name = call[1].rpartition(".")
        item = {"type": "function_call", "arguments": json.dumps(call[2])}
        if isinstance(call[2], str):
            item = {"type": "custom_tool_call", "input": call[2]}
        item |= {"call_id": call[0], "name": name} | ({"namespace": namespace} if namespace else {})
    response = {"id": f"resp_{len(seen['requests'])}"}
    return [
        {"type": "response.created", "response": response},
        {"type": "response.output_item.done", "item": item},
        {"type": "response.completed", "response": response},
    ]


class Model(BaseHTTPRequestHandler):
    def do_POST(self):
        body = self.rfile.read(int(self.headers["Content-Length"]))
        answer = {"/v1/messages": anthropic_events, "/v1/responses": openai_events}.get(
            self.path.split("?")[0]
        )
        if answer is None:
            return self.send_error(404)
        seen["requests"].append(body.decode())
        seen["keys"].append(self.headers["x-api-key"] or self.headers["Authorization"])
        self.send_response(200)
        self.send_header("Content-Type", "text/event-stream")
        self.end_headers()
        for event in answer(json.loads(body)):
            self.wfile.write(f"event: {event['type']}\ndata: {json.dumps(event)}\n\n".encode())

    def log_message(self, *_):
        pass


def run_on_pipes():
    agent = subprocess.run(
        plan["argv"],
        check=False,
        stdin=subprocess.DEVNULL,
        capture_output=True,
        text=True,
        timeout=PATIENCE,
    )
    return {"status": agent.returncode, "stdout": agent.stdout, "stderr": agent.stderr}


def run_on_terminal():
    pid, terminal = pty.fork()
    if pid == 0:
        fcntl.ioctl(0, termios.TIOCSWINSZ, struct.pack("4H", 50, 200, 0, 0))
        os.execvpe(plan["argv"][0], plan["argv"], {**os.environ, "TERM": "xterm-256color"})
    raw, since, typing, deadline = b"", 0, list(plan["typing"]), time.monotonic() + PATIENCE

    def shown():
        """Without blanks, since the agents move the cursor in their place."""
        return re.sub(r"\x1b\[[0-9;?<>=]*[ -/]*[@-~]|\s", "", raw.decode(errors="replace"))

    while time.monotonic() < deadline:
        if typing and typing[0][0].startswith("./") and os.path.exists(typing[0][0]):
            os.write(terminal, typing.pop(0)[1].encode())
        elif select.select([terminal], [], [], 0.5)[0]:
            try:
                raw += os.read(terminal, 1 << 16)
            except OSError:
                break
        elif typing and typing[0][0].replace(" ", "") in shown()[since:]:
            since = len(shown())
            os.write(terminal, typing.pop(0)[1].encode())
    else:
        os.kill(pid, signal.SIGKILL)
    return {
        "status": os.waitstatus_to_exitcode(os.waitpid(pid, 0)[1]),
        "stdout": shown(),
        "stderr": "",
    }


assert [name for _, name in socket.if_nameindex()] == ["lo"], (
    "an agent may run only where it cannot call out"
)
subprocess.run(["ip", "link", "set", "lo", "up"], check=True, env={"PATH": "/usr/bin:/usr/sbin"})
threading.Thread(
    target=ThreadingHTTPServer(("127.0.0.1", PORT), Model).serve_forever, daemon=True
).start()
if plan.get("certificate"):
    secure, tls = ThreadingHTTPServer(("127.0.0.1", 8443), Model), ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
    tls.load_cert_chain(plan["certificate"])
    secure.socket = tls.wrap_socket(secure.socket, server_side=True)
    threading.Thread(target=secure.serve_forever, daemon=True).start()
os.environ.update(
    ANTHROPIC_BASE_URL=f"http://127.0.0.1:{PORT}",
    ANTHROPIC_API_KEY="made-up-key",
    OPENAI_API_KEY="made-up-key",
)
ended = run_on_terminal() if plan.get("typing") else run_on_pipes()
json.dump(seen | ended, sys.stdout)
