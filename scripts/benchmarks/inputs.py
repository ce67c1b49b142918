"""The large inputs of the solve benchmark: host profiles, freezes and a channel ten times the size."""

from __future__ import annotations

import json
import subprocess
import sys
import threading
from collections.abc import Iterator, Sequence
from concurrent.futures import ProcessPoolExecutor
from contextlib import contextmanager
from functools import partial
from http.server import SimpleHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path

import requests
from uv import find_uv_bin

from gpuenv.backends.conda.config import CondaConfig

_MARK = "@copy@"
KINDS = [("Tesla T4", "7.5", "535.54"), ("GeForce RTX 3080", "8.6", "550.120"), ("H100", "9.0", "580.95")]
# What a researcher's machine collects. With their dependencies they come to more than 300 packages.
COLLECTED = """
torchvision numpy scipy pandas matplotlib seaborn scikit-learn scikit-image opencv-python-headless tqdm pyyaml
transformers datasets tensorboard pytorch-lightning timm einops hydra-core jupyter jupyterlab plotly bokeh dash
streamlit mlflow optuna dask xarray h5py numba librosa nltk spacy gensim statsmodels sympy networkx pytest black flake8
mypy pylint sphinx boto3 fastapi uvicorn flask sqlalchemy celery redis pymongo scrapy kornia albumentations imageio
trimesh shapely geopandas ray wandb loguru typer rich pre-commit twine paramiko openpyxl holoviews altair
"""


def host_flags(folder: Path, count: int) -> list[str]:
    flags = []
    for number in range(count):
        name, capability, driver = KINDS[number % len(KINDS)]
        gpus = [{"name": name, "capability": capability}]
        profile = {"version": 1, "status": "ok", "driver": driver, "gpus": gpus, "platform": "linux-64"}
        (folder / f"host-{number}.json").write_text(json.dumps(profile))
        flags += ["--host", str(folder / f"host-{number}.json")]
    return flags


def uv_compile(path: Path, python: str, platform: str = "x86_64-manylinux_2_28") -> list[str | Path]:
    machine = [f"--python={sys.executable}", f"--python-version={python}", f"--python-platform={platform}"]
    return [find_uv_bin(), "--no-config", "--no-python-downloads", "pip", "compile", path, *machine]


def freeze(folder: Path, torch: str, python: str, day: str, count: int, variables: dict[str, str]) -> list[str]:
    """What `pip freeze` would have printed on that day, cut to `count` lines with torch among them."""
    (folder / "collected.in").write_text("\n".join([f"torch=={torch}", *COLLECTED.split()]))
    options = [f"--exclude-newer={day}", "--no-header", "--no-annotate"]
    command = [*uv_compile(folder / "collected.in", python), *options]
    lines = subprocess.run(command, env=variables, check=True, capture_output=True, text=True).stdout.split()
    if len(lines) < count:
        sys.exit(f"The freeze has only {len(lines)} lines.")
    return sorted(sorted(lines, key=lambda line: not line.startswith("torch"))[:count])


class _Quiet(SimpleHTTPRequestHandler):
    def log_message(self, *_: object) -> None:
        pass


class _Server(ThreadingHTTPServer):
    def handle_error(self, *_: object) -> None:
        """gpuenv hangs up on the first download of an index that turns out to be large."""


def _write_channels(folder: Path, factors: Sequence[int]) -> None:
    for subdir in ("linux-64", "noarch"):
        url = f"{CondaConfig.load().channel('conda-forge').fetch_url}/{subdir}/repodata.json"
        document = requests.get(url, timeout=600).json()
        # Each record once, with a mark in its names for the number of the copy.
        records = {
            key: json.dumps({_MARK + file: record | {"name": _MARK + record["name"]} for file, record in table.items()})
            for key in ("packages", "packages.conda")
            if (table := document.pop(key))
        }
        for factor in factors:
            path = folder / str(factor) / "conda-forge" / subdir / "repodata.json"
            path.parent.mkdir(parents=True)
            with path.open("w") as index:
                index.write(json.dumps(document)[:-1])
                for key, text in records.items():
                    index.write(f', "{key}": {{{text[1:-1].replace(_MARK, "")}')
                    index.writelines(f", {text[1:-1].replace(_MARK, f'copy{copy}-')}" for copy in range(1, factor))
                    index.write("}")
                index.write("}")


@contextmanager
def larger_channels(folder: Path, factors: Sequence[int]) -> Iterator[list[str]]:
    """Serve conda-forge's index without shards, with renamed copies of each record. Yield an alias for each factor."""
    # In another process, since this one's peak size is the floor of its children's.
    with ProcessPoolExecutor(1) as pool:
        pool.submit(_write_channels, folder, factors).result()
    with _Server(("127.0.0.1", 0), partial(_Quiet, directory=str(folder))) as server:
        threading.Thread(target=server.serve_forever, daemon=True).start()
        yield [f"http://127.0.0.1:{server.server_port}/{factor}" for factor in factors]
        server.shutdown()
