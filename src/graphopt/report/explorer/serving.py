"""Serves Model Explorer's web app on the loopback address.

Its own server asks the internet for a newer version, and lets any caller read any file. This one
answers the few requests that the app needs to load a graph, and nothing else.
"""

import contextlib
import importlib.util
import json
import os
import re
import socketserver
import subprocess
import sys
from http import HTTPStatus
from http.server import BaseHTTPRequestHandler
from pathlib import Path
from typing import Any
from urllib.parse import quote, urlsplit

from graphopt.errors import InputError
from graphopt.report.explorer.documents import Documents

_ADDRESS = "127.0.0.1"
# Any port, since a tunnel may change it. Another name is a foreign page that resolves to us.
_OWN_HOST = re.compile(r"(127\.0\.0\.1|localhost|\[::1\])(:\d+)?")
_POLICY = (
    "default-src 'self'; style-src 'self' 'unsafe-inline'; img-src 'self' data: blob:; "
    "form-action 'none'; frame-ancestors 'self'"
)
# The remote fonts, which the app also has copies of, and a script that the policy would refuse.
_UNWANTED = re.compile(
    r'<link rel="preconnect"[^>]*>|@font-face\{[^}]*url\(https?:[^}]*\}'
    r'| media="print" onload="[^"]*"'
)
_JSON = "application/json"
_TYPES = {
    ".css": "text/css",
    ".js": "text/javascript",
    ".json": _JSON,
    ".png": "image/png",
    ".svg": "image/svg+xml",
    ".woff2": "font/woff2",
}
_JSON_ADAPTER = {"id": "builtin_json", "type": "adapter", "name": "JSON", "fileExts": ["json"]}


def web_app() -> Path:
    """The package is not imported, since that loads Flask, IPython and any PyTorch."""
    spec = importlib.util.find_spec("model_explorer")
    folder = Path(spec.origin).with_name("web_app") if spec and spec.origin else None
    if folder is None or not (folder / "index.html").is_file():
        raise InputError(
            "`view` needs Model Explorer, which is in the extra `view`. Install it with "
            "`pip install '.[view]'` in graphopt's clone, or `pip install ai-edge-model-explorer`."
        )
    return folder


class Viewer(socketserver.ThreadingTCPServer):
    """It takes its port at once, so that a busy one is reported before any model is read."""

    daemon_threads = True
    allow_reuse_address = os.name == "posix"  # On Windows it would share a port in use.
    request_queue_size = 64

    def __init__(self, port: int = 0) -> None:
        folder = web_app()
        self.files = {
            f"/{file.relative_to(folder).as_posix()}": file
            for file in folder.rglob("*")
            if file.suffix in _TYPES
        }
        self.page = _UNWANTED.sub("", (folder / "index.html").read_text("utf-8")).encode()
        self.answers: dict[str, bytes] = {}
        self.start = "/"
        try:
            super().__init__((_ADDRESS, port), _Handler)
        except OSError as error:
            raise InputError(
                f"Cannot listen on port {port}: {error.strerror}. Choose another with --port, "
                "or leave it out for any free one."
            ) from error

    @property
    def url(self) -> str:
        return f"http://{_ADDRESS}:{self.server_address[1]}/"

    def load(self, documents: Documents) -> None:
        answers: dict[str, Any] = {"get_extensions": [_JSON_ADAPTER]}
        answers["check_new_version"] = {"version": ""}
        for index, graphs in enumerate(documents.graphs):
            answers[f"load_graphs_json?graph_index={index}"] = graphs
        for index, data in enumerate(documents.node_data):
            answers[f"load_node_data?node_data_index={index}"] = {"content": json.dumps(data)}
        self.answers = {f"/api/v1/{path}": json.dumps(a).encode() for path, a in answers.items()}
        self.start = f"/?data={quote(json.dumps(documents.start), safe='')}"

    def open_browser(self) -> None:
        """Without a screen it does nothing, where Python would start a text browser."""
        has_screen = any(map(os.environ.get, ("DISPLAY", "WAYLAND_DISPLAY", "BROWSER")))
        if has_screen or sys.platform in ("darwin", "win32"):
            # Through a process that ends, since Ctrl-C stops all that descend from this one.
            command = [sys.executable, "-I", "-m", "webbrowser", "-t", self.url]
            subprocess.Popen(command, stdin=subprocess.DEVNULL, start_new_session=True)


class _Handler(BaseHTTPRequestHandler):
    server: Viewer

    def do_GET(self) -> None:
        viewer, address = self.server, urlsplit(self.path)
        if not _OWN_HOST.fullmatch(self.headers.get("Host", "")):
            self._answer(HTTPStatus.FORBIDDEN)
        elif address.path == "/" and "data=" not in address.query:
            self._answer(HTTPStatus.FOUND, Location=viewer.start)
        elif address.path == "/":
            self._answer(HTTPStatus.OK, viewer.page, "text/html; charset=utf-8")
        elif self.path in viewer.answers:
            self._answer(HTTPStatus.OK, viewer.answers[self.path], _JSON)
        elif file := viewer.files.get(address.path):
            self._answer(HTTPStatus.OK, file.read_bytes(), _TYPES[file.suffix])
        elif address.path.startswith("/apistream/"):
            self._answer(HTTPStatus.NO_CONTENT)  # So the browser stops asking for events.
        else:
            self._answer(HTTPStatus.NOT_FOUND)

    def _answer(
        self, status: HTTPStatus, body: bytes = b"", kind: str = "text/plain", **more: str
    ) -> None:
        headers = {
            "Content-Type": kind,
            "Content-Length": str(len(body)),
            "Content-Security-Policy": _POLICY,
            "X-Content-Type-Options": "nosniff",
            "Referrer-Policy": "no-referrer",
            "Cache-Control": "no-store",
        }
        with contextlib.suppress(ConnectionError):  # The tab was closed.
            self.send_response(status)
            for name, value in (headers | more).items():
                self.send_header(name, value)
            self.end_headers()
            self.wfile.write(body)
