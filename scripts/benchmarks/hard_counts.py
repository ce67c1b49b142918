"""Counting the work of one solve: its calls to the solvers, and all that it fetches.

As a script, this is gpuenv's command line, with a letter added to the file in CALLS for each call to a solver.
"""

from __future__ import annotations

import os
import shutil
import sys
import threading
from collections import Counter
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from typing import Any
from urllib.parse import urlsplit

import requests

CALLS = "GPUENV_BENCHMARK_CALLS"
_SENT_ON = ("Accept", "Range", "If-None-Match", "If-Modified-Since")
_SENT_BACK = ("Content-Type", "Content-Range", "Accept-Ranges", "Cache-Control", "ETag", "Last-Modified")


@contextmanager
def counting_mirror(sources: list[str], counts: Counter[str]) -> Iterator[list[str]]:
    """Yield an address on loopback for each source. What passes through is added to `requests` and `bytes`."""
    origins = list(dict.fromkeys(f"{parts.scheme}://{parts.netloc}" for parts in map(urlsplit, sources)))
    session, counting = requests.Session(), threading.Lock()

    def through_here(text: bytes) -> bytes:
        for number, origin in enumerate(origins):
            text = text.replace(f"{origin}/".encode(), f"http://127.0.0.1:{server.server_port}/{number}/".encode())
        return text

    class Handler(BaseHTTPRequestHandler):
        def do_GET(self) -> None:
            _, number, path = self.path.split("/", 2)
            headers = {name: self.headers[name] for name in _SENT_ON if name in self.headers}
            url, headers["Accept-Encoding"] = f"{origins[int(number)]}/{path}", "identity"
            with session.request(self.command, url, headers=headers, stream=True, timeout=600) as response:
                self.send_response(response.status_code)
                is_page = path.endswith("/")
                for name in filter(response.headers.__contains__, (*_SENT_BACK, *["Content-Length"] * (not is_page))):
                    self.send_header(name, response.headers[name])
                self.end_headers()
                with suppress(ConnectionError):
                    if is_page:
                        self.wfile.write(through_here(response.content))
                    else:
                        shutil.copyfileobj(response.raw, self.wfile)
                with counting:
                    counts.update(requests=1, bytes=response.raw.tell())

        def do_HEAD(self) -> None:
            self.do_GET()

        def log_message(self, *_: object) -> None:
            pass

    class Server(ThreadingHTTPServer):
        request_queue_size = 256

    with Server(("127.0.0.1", 0), Handler) as server:
        threading.Thread(target=server.serve_forever, daemon=True).start()
        yield [through_here(f"{source.rstrip('/')}/".encode()).decode() for source in sources]
        server.shutdown()


def main() -> None:
    import rattler.solver.solver as solver

    from gpuenv.__main__ import main as gpuenv

    def note(letter: str) -> None:
        with open(os.environ[CALLS], "a") as calls:
            calls.write(letter)

    def note_uv(event: str, arguments: tuple[Any, ...]) -> None:
        if event == "subprocess.Popen" and os.path.basename(arguments[0]) == "uv":
            note("u")

    def noted_solve(*arguments: object, **options: object) -> object:
        note("c")
        return solve(*arguments, **options)

    solve = vars(solver)["py_solve"]
    vars(solver)["py_solve"] = noted_solve
    sys.addaudithook(note_uv)
    gpuenv()


if __name__ == "__main__":
    main()
