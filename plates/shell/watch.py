"""A page on the loopback address that follows a model file as it is edited."""

from __future__ import annotations

import base64
import hashlib
import threading
from contextlib import suppress
from functools import partial
from http import HTTPStatus
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path
from typing import Any

from plates.errors import PlatesError
from plates.model import load
from plates.runtime.files import read_bytes
from plates.shell import terminal
from plates.shell.asking import outcomes
from plates.shell.loading import apply_limits, open_model, stamp_of
from plates.shell.options import Drawing, Inference, Inputs
from plates.shell.report import error_html, model_html, page

_ADDRESS = "127.0.0.1"
# The page asks for itself again, and is told only whether it has changed.
_SCRIPT = """
let shown = "";
async function follow() {
  try {
    const reply = await fetch("/", {cache: "no-store", headers: {"If-None-Match": shown}});
    if (reply.status === 200) {
      shown = reply.headers.get("ETag");
      const fresh = new DOMParser().parseFromString(await reply.text(), "text/html");
      document.body.replaceChildren(...fresh.body.childNodes);
    }
    document.body.style.opacity = 1;
  } catch {
    document.body.style.opacity = 0.4;  // the server has stopped
  }
  setTimeout(follow, 300);
}
follow();
"""
_SCRIPT_HASH = base64.b64encode(hashlib.sha256(_SCRIPT.encode()).digest()).decode()
_POLICY = (
    f"default-src 'none'; script-src 'sha256-{_SCRIPT_HASH}'; style-src 'unsafe-inline'; "
    "connect-src 'self'; img-src data:; frame-ancestors 'none'"
)


class Watcher:
    """Builds the page anew when the model or one of its tables has changed."""

    def __init__(self, path: Path, inputs: Inputs, inference: Inference, drawing: Drawing) -> None:
        self.path, self._inputs, self._inference, self._drawing = path, inputs, inference, drawing
        read_bytes(path)  # a file that is not there is an error now; later it is only shown as one
        apply_limits(inputs)
        self._files = [path, *inputs.data]
        self._stamps: dict[Path, object] = {}
        self._content, self._last_good = b"", ""
        self._lock = threading.Lock()

    def content(self) -> bytes:
        with self._lock:
            if not self._stamps or any(stamp_of(file) != stamp for file, stamp in self._stamps.items()):
                self._content = page(self.path.name, f"{self._body()}<script>{_SCRIPT}</script>").encode()
            return self._content

    def _body(self) -> str:
        """While the file has an error, its last good page stays in sight, faded."""
        self._stamps = {file: stamp_of(file) for file in self._files}
        try:
            self._stamps |= {file: stamp_of(file) for file in load(self.path).data_files}
            model = open_model(self.path, self._inputs)
            found = outcomes(model, self._inference)
            self._last_good = model_html(model, found, self._drawing, self._inference)
        except Exception as error:
            return f'{error_html(error)}<div class="stale" style="opacity:.3">{self._last_good}</div>'
        return self._last_good


class _Handler(BaseHTTPRequestHandler):
    timeout = 30

    def __init__(self, watcher: Watcher, *arguments: Any) -> None:
        self._watcher = watcher
        with suppress(ConnectionError):  # the browser may leave at any time
            super().__init__(*arguments)

    def do_GET(self) -> None:
        """Another site can point its own name at this address, so only local names are answered."""
        if self.headers.get("Host", "").lower().partition(":")[0] not in (_ADDRESS, "localhost"):
            return self.send_error(HTTPStatus.FORBIDDEN)
        if self.path != "/":
            return self.send_error(HTTPStatus.NOT_FOUND)
        content = self._watcher.content()
        tag = f'"{hashlib.sha256(content).hexdigest()[:32]}"'
        changed = self.headers.get("If-None-Match") != tag
        self.send_response(HTTPStatus.OK if changed else HTTPStatus.NOT_MODIFIED)
        self.send_header("Content-Type", "text/html; charset=utf-8")
        self.send_header("Content-Security-Policy", _POLICY)
        self.send_header("Cache-Control", "no-store")
        self.send_header("ETag", tag)
        self.end_headers()
        self.wfile.write(content if changed else b"")

    def log_message(self, format: str, *arguments: Any) -> None:
        pass


def make_server(watcher: Watcher, port: int) -> ThreadingHTTPServer:
    try:
        return ThreadingHTTPServer((_ADDRESS, port), partial(_Handler, watcher))
    except OSError as error:
        raise PlatesError(
            f"cannot serve on port {port}: {error.strerror}; choose another with --port"
        ) from None


def serve(watcher: Watcher, port: int, open_browser: bool) -> None:
    """Until Ctrl-C."""
    with make_server(watcher, port) as server, suppress(KeyboardInterrupt):
        address = f"http://{_ADDRESS}:{server.server_port}/"
        terminal.show_text(address)
        terminal.tell(f"watching {watcher.path}; open that address, and press Ctrl-C to stop")
        if open_browser:
            import webbrowser

            threading.Thread(target=webbrowser.open, args=(address,), daemon=True).start()
        server.serve_forever()
