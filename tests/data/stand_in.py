"""A loopback stand-in for package registries, a model's API and an upstream proxy.

Usage: stand_in.py DIR [PORT]. Serves HTTP, and HTTPS with DIR/cert.pem and DIR/key.pem, on two ports that it
prints. As a proxy it answers for every host itself. Each request is logged to DIR/log. It ends when
its standard input does. With PORT it serves HTTPS there, on every address. If there is a DIR/token,
each request must hold that.
"""

import base64
import hashlib
import io
import json
import ssl
import sys
import tarfile
import threading
import zipfile
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path
from urllib.parse import urlsplit

ROOT = Path(sys.argv[1])
TOKEN = (ROOT / "token").read_text() if (ROOT / "token").exists() else None
TLS = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
TLS.load_cert_chain(ROOT / "cert.pem", ROOT / "key.pem")


def tarball(files):
    buffer = io.BytesIO()
    with tarfile.open(fileobj=buffer, mode="w:gz") as archive:
        for name, text in files.items():
            entry = tarfile.TarInfo(name)
            entry.size = len(text)
            archive.addfile(entry, io.BytesIO(text.encode()))
    return buffer.getvalue()


def wheel():
    buffer = io.BytesIO()
    with zipfile.ZipFile(buffer, "w") as archive:
        archive.writestr("answer.py", "VALUE = 42\n")
        for name, text in {
            "METADATA": "Metadata-Version: 2.1\nName: answer\nVersion: 1.0\n",
            "WHEEL": "Wheel-Version: 1.0\nRoot-Is-Purelib: true\nTag: py3-none-any\n",
            "RECORD": "answer.py,,\n",
        }.items():
            archive.writestr(f"answer-1.0.dist-info/{name}", text)
    return buffer.getvalue()


WHEEL = wheel()
CRATE = tarball({
    "answer-1.0.0/Cargo.toml": '[package]\nname = "answer"\nversion = "1.0.0"\nedition = "2021"\n',
    "answer-1.0.0/src/lib.rs": "pub const VALUE: u8 = 42;",
})
MODULE = tarball({
    "package/package.json": '{"name": "answer", "version": "1.0.0"}',
    "package/index.js": "exports.VALUE = 42;",
})


def pages(base):
    crate = {"name": "answer", "vers": "1.0.0", "deps": [], "features": {}}
    digest = base64.b64encode(hashlib.sha512(MODULE).digest()).decode()
    dist = {"tarball": f"{base}/answer.tgz", "integrity": f"sha512-{digest}"}
    module = {"name": "answer", "version": "1.0.0", "dist": dist}
    return {
        "/hello": "hello",
        "/cargo/config.json": json.dumps({"dl": f"{base}/crates", "auth-required": bool(TOKEN)}),
        "/cargo/an/sw/answer": json.dumps({**crate, "cksum": hashlib.sha256(CRATE).hexdigest()}),
        "/crates/answer/1.0.0/download": CRATE,
        "/simple/answer/": '<a href="/answer-1.0-py3-none-any.whl">answer-1.0-py3-none-any.whl</a>',
        "/answer-1.0-py3-none-any.whl": WHEEL,
        "/npm/answer": json.dumps(
            {"name": "answer", "dist-tags": {"latest": "1.0.0"}, "versions": {"1.0.0": module}}
        ),
        "/answer.tgz": MODULE,
    }


class Handler(BaseHTTPRequestHandler):
    protocol_version = "HTTP/1.1"

    def log_request(self, *_):
        fields = [self.requestline, self.headers["Host"], self.headers["Proxy-Authorization"]]
        with open(ROOT / "log", "a") as log:
            print(*fields, file=log)

    def log_message(self, *_):
        pass

    def parse_request(self):
        if not super().parse_request():
            return False
        scheme, _, login = self.headers.get("Authorization", "").rpartition(" ")
        if scheme == "Basic":
            login = base64.b64decode(login).decode().partition(":")[2]
        if TOKEN in (None, login):
            return True
        self.send_response(401)
        self.send_header("WWW-Authenticate", 'Basic realm="test"')
        self.send_header("Content-Length", "0")
        self.end_headers()
        return False

    def reply(self, body):
        body = body.encode() if isinstance(body, str) else body
        self.send_response(404 if body is None else 200)
        self.send_header("Content-Type", "text/html" if "/simple/" in self.path else "text/plain")
        self.send_header("Content-Length", str(len(body or b"")))
        self.send_header("Cache-Control", "max-age=3600")
        self.send_header("Last-Modified", "Mon, 01 Jan 2001 00:00:00 GMT")
        self.end_headers()
        if self.command != "HEAD":
            self.wfile.write(body or b"")

    def do_GET(self):
        scheme = "https" if isinstance(self.connection, ssl.SSLSocket) else "http"
        path = urlsplit(self.path).path
        file = ROOT / "files" / path[1:]
        page = pages(f"{scheme}://{self.headers['Host']}").get(path)
        self.reply(file.read_bytes() if file.is_file() else page)

    do_HEAD = do_GET

    def do_POST(self):
        body = self.rfile.read(int(self.headers["Content-Length"]))
        self.reply(f"{self.headers['x-api-key']} sent {len(body)} bytes")

    do_PUT = do_POST

    def do_CONNECT(self):
        self.send_response(200)
        self.end_headers()
        self.close_connection = True
        secure = TLS.wrap_socket(self.connection.dup(), server_side=True)
        Handler(secure, self.client_address, self.server)


class Server(ThreadingHTTPServer):
    request_queue_size = 128

    def handle_error(self, *_):
        """Clients hang up as they like."""


plain = Server(("127.0.0.1", 0), Handler)
secure = Server(("", int(sys.argv[2])) if sys.argv[2:] else ("127.0.0.1", 0), Handler)
secure.socket = TLS.wrap_socket(secure.socket, server_side=True, do_handshake_on_connect=False)
for server in plain, secure:
    threading.Thread(target=server.serve_forever, daemon=True).start()
print(plain.server_port, secure.server_port, flush=True)
sys.stdin.read()
