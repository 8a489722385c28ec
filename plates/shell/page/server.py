"""The server behind `plates watch`. It listens on the loopback address, and answers only its own page."""

from __future__ import annotations

import json
import select
import socket
import threading
from contextlib import suppress
from functools import partial
from http import HTTPStatus
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from typing import Any

from plates.errors import PlatesError
from plates.runtime.progress import Abandoned, still_wanted
from plates.shell import terminal
from plates.shell.page.explorer import ROUTES, Asked, Explorer
from plates.shell.page.report import asset

_ADDRESS = "127.0.0.1"
_FILES = {
    "/": ("page.html", "text/html"),
    **{f"/{name}": (name, "text/css") for name in ("report.css", "page.css")},
    **{f"/{name}": (name, "text/javascript") for name in ("page.js", "diagram.js", "asking.js")},
}
_POLICY = (
    "default-src 'none'; script-src 'self'; style-src 'self' 'unsafe-inline'; connect-src 'self'; "
    "img-src data:; form-action 'none'; frame-ancestors 'none'"
)
_LONGEST_REQUEST = 2**20  # bytes


class _Handler(BaseHTTPRequestHandler):
    protocol_version, timeout, disable_nagle_algorithm = "HTTP/1.1", 30, True

    def __init__(self, explorer: Explorer, *arguments: Any) -> None:
        self._explorer = explorer
        with suppress(ConnectionError, Abandoned):  # the browser may leave at any time
            super().__init__(*arguments)

    def _is_local(self) -> bool:
        """Another site can point its own name at this address, or have a browser post to it."""
        host = self.headers.get("Host", "").lower()
        own_origin = self.headers.get("Origin", f"http://{host}") == f"http://{host}"
        return own_origin and host.partition(":")[0] in (_ADDRESS, "localhost")

    def do_GET(self) -> None:
        if not self._is_local():
            return self.send_error(HTTPStatus.FORBIDDEN)
        if self.path not in _FILES:
            return self.send_error(HTTPStatus.NOT_FOUND)
        name, kind = _FILES[self.path]
        self._send(asset(name), kind)

    def do_POST(self) -> None:
        if not self._is_local():
            return self.send_error(HTTPStatus.FORBIDDEN)
        if self.path not in ROUTES:
            return self.send_error(HTTPStatus.NOT_FOUND)
        try:
            length = int(self.headers.get("Content-Length", ""))
            if not 0 <= length <= _LONGEST_REQUEST:
                return self.send_error(HTTPStatus.REQUEST_ENTITY_TOO_LARGE)
            asked = Asked(**json.loads(self.rfile.read(length)))
        except (ValueError, TypeError):
            return self.send_error(HTTPStatus.BAD_REQUEST)
        still_wanted.set(self._is_connected)
        try:
            reply = ROUTES[self.path](self._explorer, asked)
        except Exception as error:
            reply = {"error": terminal.explanation(error)}
        self._send(json.dumps(reply), "application/json")

    def _is_connected(self) -> bool:
        """The page hangs up on a question that a click or a save has outdated."""
        readable, _, _ = select.select([self.connection], [], [], 0)
        with suppress(ConnectionError):
            return not readable or bool(self.connection.recv(1, socket.MSG_PEEK))
        return False

    def _send(self, text: str, kind: str) -> None:
        content = text.encode()
        self.send_response(HTTPStatus.OK)
        self.send_header("Content-Type", f"{kind}; charset=utf-8")
        self.send_header("Content-Length", str(len(content)))
        self.send_header("Content-Security-Policy", _POLICY)
        self.send_header("Cache-Control", "no-store")
        self.end_headers()
        self.wfile.write(content)

    def log_message(self, format: str, *arguments: Any) -> None:
        pass


def make_server(explorer: Explorer, port: int) -> ThreadingHTTPServer:
    try:
        return ThreadingHTTPServer((_ADDRESS, port), partial(_Handler, explorer))
    except OSError as error:
        raise PlatesError(
            f"cannot serve on port {port}: {error.strerror}; choose another with --port"
        ) from None


def serve(explorer: Explorer, port: int, open_browser: bool) -> None:
    """Until Ctrl-C."""
    with make_server(explorer, port) as server, suppress(KeyboardInterrupt):
        address = f"http://{_ADDRESS}:{server.server_port}/"
        terminal.show_text(address)
        terminal.tell(f"watching {explorer.path}; open that address, and press Ctrl-C to stop")
        if open_browser:
            import webbrowser

            threading.Thread(target=webbrowser.open, args=(address,), daemon=True).start()
        server.serve_forever()
