"""Loopback addresses that stand for URLs with a token, because uv writes every URL that it is given into its cache.

uv keeps a `user:password@` out of its cache, but not a token in a path or a query. So it is given an address here.
For an index, this server sends the page with such addresses as its links; for a file, it redirects to the real one.
"""

from __future__ import annotations

import html
import re
import secrets
import threading
from dataclasses import dataclass
from http import HTTPStatus
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from urllib.parse import quote, unquote

from gpuenv.backends.index.http import Http
from gpuenv.backends.index.pages import ListedFile, fetch_page, page_url, read_page
from gpuenv.backends.trust import basic_authorization
from gpuenv.backends.uv.relay.access import HOST
from gpuenv.credentials import redact
from gpuenv.errors import ExternalError
from gpuenv.files import short_digest
from gpuenv.model.urls import filename_of

_LINKS = "-"
"""In place of a project's name, for a page of links."""


@dataclass
class _Origin:
    url: str
    http: Http
    is_file: bool

    def fetch_files(self, project: str) -> list[ListedFile]:
        return fetch_page(self.url, None if project == _LINKS else project, self.http).files

    def file_url(self, project: str, filename: str) -> str | None:
        if self.is_file:
            return self.url
        files = read_page(self.url, None if project == _LINKS else project, self.http).files
        return next((self.http.with_token(file.url) for file in files if file.filename == filename), None)


class _Handler(BaseHTTPRequestHandler):
    server: Relay

    def log_message(self, format: str, *args: object) -> None:
        """Nothing is logged."""

    def do_GET(self) -> None:
        key, project, filename = [*map(unquote, self.path.split("/")[1:]), "", ""][:3]
        # Other users of the machine can connect too.
        if self.headers["Authorization"] != basic_authorization(self.server.login):
            return self.send_error(HTTPStatus.UNAUTHORIZED)
        try:
            origin = self.server.origins.get(key)
            if origin and filename and (url := origin.file_url(project, filename)):
                return self._send(HTTPStatus.TEMPORARY_REDIRECT, {"Location": origin.http.with_login(url)}, "")
            if origin and not filename and (files := origin.fetch_files(project)):
                return self._send(HTTPStatus.OK, {"Content-Type": "text/html"}, "".join(map(_link, files)))
        except ExternalError as error:
            self.server.failures.append(error)
            # It has been retried, and uv does not retry this status.
            return self.send_error(HTTPStatus.FAILED_DEPENDENCY)
        return self.send_error(HTTPStatus.NOT_FOUND)

    do_HEAD = do_GET

    def _send(self, status: HTTPStatus, headers: dict[str, str], body: str) -> None:
        self.send_response(status)
        for name, value in (headers | {"Content-Length": str(len(body.encode()))}).items():
            self.send_header(name, value)
        self.end_headers()
        self.wfile.write(body.encode() if self.command == "GET" else b"")


def _link(file: ListedFile) -> str:
    attributes = {
        "href": quote(file.filename) + (f"#sha256={file.sha256}" if file.sha256 else ""),
        "data-requires-python": file.requires_python,
        "data-upload-time": file.day and f"{file.day}T00:00:00Z",
        "data-yanked": "yanked" * file.yanked,
    }
    written = " ".join(f'{name}="{html.escape(value)}"' for name, value in attributes.items() if value)
    return f"<a {written}>{html.escape(file.filename)}</a>\n"


class Relay(ThreadingHTTPServer):
    request_queue_size = 128

    def __init__(self, port: int) -> None:
        super().__init__((HOST, port), _Handler)
        self.login = f"gpuenv:{secrets.token_hex()}"
        self.origins: dict[str, _Origin] = {}
        self.failures: list[ExternalError] = []
        threading.Thread(target=self.serve_forever, daemon=True).start()

    def handle_error(self, request: object, client_address: object) -> None:
        """Say nothing: uv hangs up on the requests that it no longer needs, and reports any other that fails."""

    def index_address(self, url: str, http: Http) -> str:
        return self._add(_Origin(url, http, is_file=False))

    def links_address(self, url: str, http: Http) -> str:
        return f"{self.index_address(url, http)}/{_LINKS}/"

    def file_address(self, url: str, http: Http) -> str:
        return f"{self._add(_Origin(url, http, is_file=True))}/{_LINKS}/{quote(filename_of(url))}"

    def _add(self, origin: _Origin) -> str:
        key = short_digest(redact(origin.url))
        self.origins[key] = origin
        return f"http://{self.login}@{HOST}:{self.server_port}/{key}"

    def real_urls(self, text: str) -> str:
        """Return uv's output with the real URLs in place of this server's."""

        def real(address: re.Match[str]) -> str:
            origin, project, filename = self.origins[address[1]], address[2] or "", unquote(address[3] or "")
            if origin.is_file or filename:
                return origin.file_url(project, filename) or origin.url
            return origin.url if project in ("", _LINKS) else page_url(origin.url, project)

        start = rf"http://(?:gpuenv:\S+?@)?{re.escape(HOST)}:{self.server_port}"
        return re.sub(start + r"/(\w{12})(?:/([\w.-]+)/([\w.%+!-]*))?", real, text)
