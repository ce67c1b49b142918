"""file:// URLs for requests, so that a mirror in a folder is read like any other."""

import io
from typing import Any

from requests import PreparedRequest, Response
from requests.adapters import BaseAdapter

from gpuenv.model.urls import local_path


class FolderAdapter(BaseAdapter):
    def send(self, request: PreparedRequest, *arguments: Any, **options: Any) -> Response:
        response = Response()
        response.request, response.url = request, request.url or ""
        path = local_path(response.url)
        path = path / "index.html" if path.is_dir() else path
        try:
            response.raw, response.status_code = io.BytesIO(path.read_bytes()), 200
        except FileNotFoundError:
            response.raw, response.status_code, response.reason = io.BytesIO(), 404, "Not Found"
        response.headers["Content-Type"] = "text/html" if path.suffix == ".html" else "application/octet-stream"
        return response

    def close(self) -> None:
        """Nothing is held open."""
