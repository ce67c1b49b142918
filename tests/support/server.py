"""A static file server on loopback, with range reads and a few ways to misbehave."""

import base64
import io
import re
import threading
from functools import partial
from http.server import SimpleHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path


class Handler(SimpleHTTPRequestHandler):
    def log_message(self, *_):
        pass

    def send_head(self):
        server = self.server
        server.requests.append(self.path)
        if (
            server.login
            and self.headers["Authorization"] != "Basic " + base64.b64encode(server.login.encode()).decode()
        ):
            return self.send_error(401)
        for pattern, status in server.faults.items():
            if re.search(pattern, self.path):
                return self.send_error(status)
        path = Path(self.translate_path(re.sub(r"^/t/[^/]+", "", self.path)))
        path = path / "index.html" if path.is_dir() else path
        if not path.is_file():
            return self.send_error(404)
        data = path.read_bytes()
        if server.tampered and re.search(server.tampered, self.path):
            data = path.with_name(path.name + ".tampered").read_bytes()
        wanted = re.fullmatch(r"bytes=(\d*)-(\d*)", self.headers["Range"] or "")
        if wanted and server.ranges:
            start = int(wanted[1]) if wanted[1] else max(0, len(data) - int(wanted[2]))
            end = min(int(wanted[2]), len(data) - 1) if wanted[1] and wanted[2] else len(data) - 1
            self.send_response(206)
            self.send_header("Content-Range", f"bytes {start}-{end}/{len(data)}")
            data = data[start : end + 1]
        else:
            self.send_response(200)
        if server.ranges:
            self.send_header("Accept-Ranges", "bytes")
        self.send_header("Content-Type", "text/html" if path.suffix == ".html" else "application/octet-stream")
        self.send_header("Content-Length", str(len(data)))
        self.end_headers()
        return io.BytesIO(data)


class Server(ThreadingHTTPServer):
    request_queue_size = 128

    def __init__(self, root):
        super().__init__(("127.0.0.1", 0), partial(Handler, directory=str(root)))
        self.url = f"http://127.0.0.1:{self.server_port}"
        self.reset()
        threading.Thread(target=self.serve_forever, kwargs={"poll_interval": 0.02}, daemon=True).start()

    def reset(self):
        self.requests, self.faults, self.login, self.ranges, self.tampered = [], {}, None, True, None

    def handle_error(self, request, client_address):
        """Clients hang up once they have read what they need."""

    def __exit__(self, *_):
        self.shutdown()
        self.server_close()
