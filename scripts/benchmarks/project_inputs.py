"""The projects of the projects benchmark. Each is written here, in the shape of one that people bring."""

from __future__ import annotations

import hashlib
import io
import json
import random
import subprocess
import sys
import threading
import zipfile
from collections.abc import Iterator
from contextlib import contextmanager
from functools import cache
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path
from typing import Any

import inputs
import yaml

# What conda itself had installed in 2022. The rest of an export is in its pip section.
_SYSTEM = """
_libgcc_mutex=0.1=main _openmp_mutex=5.1=1_gnu blas=1.0=mkl bzip2=1.0.8=h7b6447c_0 ca-certificates=2022.10.11=h06a4308_0
cudatoolkit=11.3.1=h2bc3f7f_2 ffmpeg=4.3=hf484d3e_0 freetype=2.12.1=h4a9f257_0 intel-openmp=2021.4.0=h06a4308_3561
jpeg=9e=h7f8727e_0 ld_impl_linux-64=2.38=h1181459_1 libffi=3.3=he6710b0_2 libgcc-ng=11.2.0=h1234567_1
libpng=1.6.37=hbc83047_0 libstdcxx-ng=11.2.0=h1234567_1 mkl=2021.4.0=h06a4308_640 ncurses=6.3=h5eee18b_3
openssl=1.1.1s=h7f8727e_0 pip=22.2.2=py38h06a4308_0 python=3.8.13=haa1d7c7_1 pytorch=1.12.1=py3.8_cuda11.3_cudnn8.3.2_0
pytorch-mutex=1.0=cuda readline=8.2=h5eee18b_0 sqlite=3.39.3=h5082296_0 tk=8.6.12=h1ccaba5_0
torchvision=0.13.1=py38_cu113 xz=5.2.6=h5eee18b_0 zlib=1.2.13=h5eee18b_0
"""
_FROM_CONDA = "certifi cffi idna jinja2 numpy pandas pillow pyyaml requests scipy six tqdm urllib3"
_DOES_NOT_BUILD = "demjson==2.2.4"
"""No release of it has a wheel, and its setup.py asks for 2to3, which setuptools has dropped."""

# Nothing is pinned, JAX has the GPU, and TensorFlow only loads the data.
_JAX_MODEL = """
absl-py aqtp chex clu einops flax>=0.6 jax>=0.4 ml-collections numpy pandas scipy tensorflow tensorflow-cpu>=2.4
tensorflow-datasets tensorflow-probability tensorflow-text>=2.9 tqdm
"""
# No gradio from 6.0 accepts that pydantic, whatever the torch and the Python.
_SPEECH_MODEL = """
torch>=2.1 torchaudio torchcodec accelerate bitsandbytes cached-path datasets einops gradio>=6 hydra-core librosa
matplotlib pydantic<2.11 pydub safetensors soundfile torchdiffeq transformers vocos wandb x-transformers
"""

_VERSIONS = [f"1.{minor}" for minor in range(20)]
_PINNED = "1.10"


def conda_export(folder: Path, variables: dict[str, str]) -> Path:
    """Write what `conda env export` would have printed in November 2022, with one source that does not build."""
    pins = dict(line.split("==") for line in inputs.freeze(folder, "1.12.1", "3.8", "2022-11-01", 300, variables))
    conda = [*_SYSTEM.split(), *(f"{name}={pins[name]}=py38h06a4308_0" for name in _FROM_CONDA.split() if name in pins)]
    on_conda = {"torch", "torchvision", *_FROM_CONDA.split()}
    wheels = [_DOES_NOT_BUILD, *(f"{name}=={version}" for name, version in pins.items() if name not in on_conda)]
    document = {"channels": ["pytorch", "defaults"], "dependencies": [*sorted(conda), {"pip": sorted(wheels)}]}
    return _repository(folder / "export", "environment.yml", yaml.safe_dump(document), "2022-11-01")


def jax_model(folder: Path) -> Path:
    return _repository(folder / "jax-model", "requirements.txt", "\n".join(_JAX_MODEL.split()), "2024-05-21")


def speech_model(folder: Path) -> Path:
    return _repository(folder / "speech-model", "requirements.txt", "\n".join(_SPEECH_MODEL.split()), "2025-12-26")


def _repository(folder: Path, filename: str, text: str, day: str) -> Path:
    """Make a repository of one file, which was last changed on that day."""
    folder.mkdir(exist_ok=True)
    (folder / filename).write_text(text)
    git = ["git", "-C", str(folder), "-c", "user.name=Benchmark", "-c", "user.email=benchmark@localhost"]
    moment = dict.fromkeys(("GIT_AUTHOR_DATE", "GIT_COMMITTER_DATE"), f"{day}T12:00:00Z")
    for words in (["init"], ["add", filename], ["commit", "--allow-empty", "--message=First"]):
        subprocess.run([*git, *words], env=moment, check=True, capture_output=True)
    return folder


def generated_freeze(folder: Path, count: int) -> Path:
    """Write a freeze of torch and of so many packages of `generated_index`. One pin in 15 is bad.

    In turn, a bad pin is of a release that does not exist, that has no wheel for the Python, or that is older than
    another package needs.
    """
    bad = ["1.10.5", "1.1", "1.4"]
    pins = [f"{_name(n)}=={bad[n // 15 % len(bad)] if n % 15 == 0 else _PINNED}" for n in range(count)]
    (path := folder / f"generated-{count}.txt").write_text("\n".join(["torch==2.1.2", *pins]))
    return path


def _name(number: int) -> str:
    return f"generated-{number}"


@cache
def _metadata(number: int, version: str) -> bytes:
    """Each package needs the one before it, and up to three others that come earlier."""
    needed = {number - 1, *random.Random(number).sample(range(number), min(number, 3))} - {-1}
    bounds = {other: ">=1.8" if other == number - 1 and other % 45 == 30 else "" for other in needed}
    lines = ["Metadata-Version: 2.1", f"Name: {_name(number)}", f"Version: {version}"]
    lines += (f"Requires-Dist: {_name(other)}{bound}" for other, bound in sorted(bounds.items()))
    return "".join(f"{line}\n" for line in lines).encode()


def _wheel(number: int, version: str) -> bytes:
    content, stem = io.BytesIO(), f"generated_{number}-{version}"
    with zipfile.ZipFile(content, "w") as wheel:
        wheel.writestr(zipfile.ZipInfo(f"generated_{number}/__init__.py"), "#" * 10_000)
        wheel.writestr(zipfile.ZipInfo(f"{stem}.dist-info/METADATA"), _metadata(number, version))
    return content.getvalue()


@cache
def _page(number: int) -> bytes:
    def file(version: str) -> dict[str, object]:
        tag = "cp36-cp36m-manylinux1_x86_64" if version == "1.1" else "py3-none-any"
        filename, content = f"generated_{number}-{version}-{tag}.whl", _wheel(number, version)
        return {
            "filename": filename,
            "url": f"../../files/{number}/{version}/{filename}",
            "hashes": {"sha256": hashlib.sha256(content).hexdigest()},
            "core-metadata": True,
            "size": len(content),
            "upload-time": "2023-01-01T00:00:00Z",
        }

    page = {"meta": {"api-version": "1.1"}, "name": _name(number), "versions": _VERSIONS}
    return json.dumps(page | {"files": list(map(file, _VERSIONS))}).encode()


@contextmanager
def generated_index(real_index: str, port: int = 0) -> Iterator[str]:
    """Serve the generated packages on loopback, without cache headers, and yield the index's address.

    It sends whoever asks for another package on to the real index.
    """

    class Handler(BaseHTTPRequestHandler):
        protocol_version = "HTTP/1.1"
        wbufsize = -1
        disable_nagle_algorithm = True

        def do_GET(self) -> None:
            kind, name, *rest = self.path.strip("/").split("/")
            if kind == "files":
                read = _metadata if rest[1].endswith(".metadata") else _wheel
                self._send(200, {}, read(int(name), rest[0]))
            elif name.startswith("generated-"):
                page = _page(int(name.removeprefix("generated-")))
                self._send(200, {"Content-Type": "application/vnd.pypi.simple.v1+json"}, page)
            else:
                self._send(302, {"Location": f"{real_index.rstrip('/')}/{name}/"}, b"")

        def _send(self, status: int, headers: dict[str, str], body: bytes) -> None:
            self.send_response(status)
            for key, value in (headers | {"Content-Length": str(len(body))}).items():
                self.send_header(key, value)
            self.end_headers()
            self.wfile.write(body)

        def log_message(self, *_: object) -> None:
            pass

    class Server(ThreadingHTTPServer):
        request_queue_size = 128

        def handle_error(self, *arguments: Any) -> None:
            # uv drops its connections when it meets a clash.
            if not isinstance(sys.exc_info()[1], ConnectionError):
                super().handle_error(*arguments)

    with Server(("127.0.0.1", port), Handler) as server:
        threading.Thread(target=server.serve_forever, daemon=True).start()
        yield f"http://127.0.0.1:{server.server_port}/simple"
        server.shutdown()
