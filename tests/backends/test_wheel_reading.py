"""Looking into a wheel on an index takes as few requests as the server allows."""

import random
import zipfile
from pathlib import Path

import pytest

from gpuenv.backends.archives import members, published_requirements, wheel_outline
from gpuenv.backends.index.http import Http
from gpuenv.backends.index.pip_config import PipConfig

PATH = "/simple/tool/tool-1.0-py3-none-any.whl"


@pytest.fixture
def http(growing):
    growing.wheel("tool", "1.0", ["six>=1"])
    return Http(PipConfig.load())


def serve_metadata(growing):
    wheel = growing.root / PATH[1:]
    with zipfile.ZipFile(wheel) as archive:
        Path(f"{wheel}.metadata").write_bytes(archive.read("tool-1.0.dist-info/METADATA"))


@pytest.mark.parametrize("query", ["", "?token=secret"])
def test_requirements_come_from_the_metadata_beside_the_wheel(growing, http, query):
    serve_metadata(growing)
    assert published_requirements(growing.url + PATH + query, http) == ["six>=1"]
    assert growing.requests == [f"{PATH}.metadata{query}"]


@pytest.mark.parametrize("answer", [403, 404, "portal"])
def test_requirements_come_from_the_wheel_where_the_server_has_nothing_beside_it(growing, http, answer):
    growing.faults = {r"\.metadata": answer}
    assert published_requirements(growing.url + PATH, http) == ["six>=1"]


def test_a_known_size_saves_a_request(growing, http):
    outline = wheel_outline(growing.url + PATH, http)
    assert ("tool/__init__.py" in outline[0], len(growing.requests)) == (True, 2)
    growing.reset()
    size = (growing.root / PATH[1:]).stat().st_size
    assert (wheel_outline(growing.url + PATH, http, size), len(growing.requests)) == (outline, 1)


def test_without_range_reads_a_signed_wheel_is_not_downloaded_for_its_outline(growing, http):
    serve_metadata(growing)
    growing.ranges = False
    files, metadata = wheel_outline(f"{growing.url}{PATH}?token=secret", http)
    assert (files, "Requires-Dist: six>=1" in metadata) == (None, True)
    assert growing.served == [f"{PATH}.metadata?token=secret"]


@pytest.mark.parametrize(("other_bytes", "is_whole"), [(1000, True), (7_000_000, False)])
def test_a_wheel_that_is_mostly_many_wanted_files_is_fetched_at_once(growing, http, other_bytes, is_whole):
    libraries = {f"tool/lib{number}.so": random.randbytes(70_000) for number in range(12)}
    growing.wheel("tool", "1.0", files={"tool/weights": random.randbytes(other_bytes), **libraries})
    found = members(growing.url + PATH, lambda name: name.endswith(".so"), http)
    assert {name: path.read_bytes() for name, path in found} == libraries
    assert (growing.served == [PATH], len(growing.requests) < 12) == (is_whole, is_whole)
