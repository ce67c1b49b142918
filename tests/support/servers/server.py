"""A static file server on loopback, with range reads and many ways to misbehave. It is also its own proxy."""

import base64
import io
import re
import ssl
import subprocess
import threading
import time
from functools import partial
from http.server import SimpleHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path
from urllib.parse import urlsplit

DROP = "drop"
"""Hangs up in the middle of the body."""
STALL = "stall"
"""Falls silent in the middle of the body."""
MUTE = "mute"
"""Accepts the request and never answers."""
PORTAL = "portal"
"""Answers 200 with a login page, as a hotel's network does."""
SLOW = "slow"
"""Sends all of the body, in ten parts over 3.5 seconds."""
LONGEST_SILENCE = 30
"""After it the answer goes on, so that a client without a time limit fails its test and does not hang it."""


class Handler(SimpleHTTPRequestHandler):
    def log_message(self, *_):
        pass

    def send_head(self):
        server = self.server
        if "://" in self.path:
            server.proxied.append(self.path)
            self.path = urlsplit(self.path).path
        server.requests.append(self.path)
        if (
            server.login
            and self.headers["Authorization"] != "Basic " + base64.b64encode(server.login.encode()).decode()
        ):
            return self.send_error(401)
        self.fault = server.fault_for(self.path, self.command)
        if isinstance(self.fault, int):
            return self.send_error(self.fault)
        if self.fault == MUTE:
            self.hang()
        if self.fault == PORTAL:
            page = b"<html><body>Please <a href='/login'>log in</a>.</body></html>"
            return self.send_body(page, "text/html; charset=utf-8")
        path = Path(self.translate_path(re.sub(r"^/t/[^/]+", "", self.path)))
        path = path / "index.html" if path.is_dir() else path
        if not path.is_file():
            return self.send_error(404)
        if server.tampered and re.search(server.tampered, self.path):
            path = path.with_name(path.name + ".tampered")
        if self.command == "GET" and not self.fault and not self.headers["Range"]:
            server.served.append(self.path)
        return self.send_body(path.read_bytes(), "text/html" if path.suffix == ".html" else "application/octet-stream")

    def hang(self):
        if self.server.released.wait(LONGEST_SILENCE) and not self.server.resuming:
            raise ConnectionAbortedError

    def send_body(self, data, kind):
        wanted = re.fullmatch(r"bytes=(\d*)-(\d*)", self.headers["Range"] or "")
        if wanted and self.server.ranges is True:
            start = int(wanted[1]) if wanted[1] else max(0, len(data) - int(wanted[2]))
            end = min(int(wanted[2]), len(data) - 1) if wanted[1] and wanted[2] else len(data) - 1
            self.send_response(206)
            self.send_header("Content-Range", f"bytes {start}-{end}/{len(data)}")
            data = data[start : end + 1]
        else:
            self.send_response(200)
        if self.server.ranges:
            self.send_header("Accept-Ranges", "bytes")
        self.send_header("Content-Type", kind)
        self.send_header("Content-Length", str(len(data)))
        self.end_headers()
        return io.BytesIO(data)

    def end_headers(self):
        for name, value in self.server.headers.items():
            self.send_header(name, value)
        super().end_headers()

    def copyfile(self, source, output):
        data = source.read()
        if self.fault == SLOW:
            for part in range(10):
                output.write(data[len(data) * part // 10 : len(data) * (part + 1) // 10])
                time.sleep(0.35)
            return
        middle = len(data) // 2 if self.fault in (DROP, STALL) else 0
        output.write(data[:middle])
        if self.fault == STALL:
            self.hang()
        if self.fault != DROP:
            output.write(data[middle:])


class Server(ThreadingHTTPServer):
    request_queue_size = 128

    def __init__(self, root, certificate=None):
        """With a file that holds a certificate and its key, it speaks HTTPS."""
        super().__init__(("127.0.0.1", 0), partial(Handler, directory=str(root)))
        if certificate:
            context = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
            context.load_cert_chain(certificate)
            self.socket = context.wrap_socket(self.socket, server_side=True, do_handshake_on_connect=False)
        self.root, self.url = root, f"http{'s' * bool(certificate)}://127.0.0.1:{self.server_port}"
        self.released = threading.Event()
        self.reset()
        threading.Thread(target=self.serve_forever, kwargs={"poll_interval": 0.02}, daemon=True).start()

    def reset(self):
        self.requests, self.proxied, self.login, self.tampered, self.headers = [], [], None, None, {}
        self.served = []
        """The files that were sent whole."""
        self.ranges = True
        """Or False; or "claimed", to announce range reads and then ignore them."""
        self.mend()

    def mend(self, *, resume=False):
        """End the faults. The answers that hang are cut off, or go on."""
        self.resuming = resume
        self.faults = {}
        """From a pattern of paths to a status or one of the faults above, or to a list of those that are used up."""
        self.struck = threading.Event()
        self.released.set()
        self.released = threading.Event()

    def fault_for(self, path, method):
        for pattern, fault in self.faults.items():
            upcoming = fault if isinstance(fault, list) else [fault]
            bodiless = method == "HEAD" and upcoming[:1] in ([DROP], [STALL], [SLOW])
            if upcoming and not bodiless and re.search(pattern, path):
                self.struck.set()
                return upcoming.pop(0)
        return None

    def handle_error(self, request, client_address):
        """Clients hang up once they have read what they need."""

    def __exit__(self, *_):
        self.mend()
        self.shutdown()
        self.server_close()


def self_signed(folder):
    """The files of a new certificate authority, and of a certificate with its key that it signed for loopback."""
    authority, key, certificate = folder / "authority.pem", folder / "authority.key", folder / "server.pem"
    new = ["openssl", "req", "-x509", "-nodes", "-days", "2", "-newkey", "ec", "-pkeyopt", "ec_paramgen_curve:P-256"]
    signing = ["-subj", "/CN=authority", "-addext", "keyUsage=keyCertSign", "-keyout", key, "-out", authority]
    subprocess.run([*new, *signing], check=True, capture_output=True)
    leaf = ["-subj", "/CN=loopback", "-addext", "subjectAltName=IP:127.0.0.1", "-addext", "basicConstraints=CA:FALSE"]
    signed = ["-CA", authority, "-CAkey", key, "-keyout", "-"]
    certificate.write_bytes(subprocess.run([*new, *leaf, *signed], check=True, capture_output=True).stdout)
    return authority, certificate
