"""Carrying packages between two Pythons. The loopback world has only one, so these prefixes are laid out by hand."""

import json
from pathlib import Path

import pytest

from gpuenv.runtime.errors import SetupError
from gpuenv.runtime.location import record_location
from gpuenv.runtime.setup.carry import Carrier
from gpuenv.runtime.setup.contents import Contents
from tests.support.gpu.binaries import library

EXTENSION = "void PyInit_fast(void) {}"


def slot(project, number, python, files):
    prefix = project / f".gpuenv/.env.gpuenv/{'0' * 12}-{number}"
    site = prefix / f"lib/python{python}/site-packages"
    site.mkdir(parents=True)
    for name, content in ({"../../../bin/python": "#!/bin/sh\n"} | files).items():
        (site / name).parent.mkdir(parents=True, exist_ok=True)
        (site / name).write_bytes(content if isinstance(content, bytes) else content.format(slot=prefix).encode())
        (site / name).chmod(0o755)
    record_location(prefix, project / ".gpuenv/env", key=str(number))
    return prefix


def wheel_files(name, files):
    return files | {f"{name}-1.dist-info/RECORD": "".join(f"{path},,\n" for path in files)}


def carry(tmp_path, files):
    old, new = slot(tmp_path, 1, "3.9", files), slot(tmp_path, 2, "3.12", {})
    Carrier(Contents(old), Contents(new), tmp_path / ".gpuenv/env").carry()
    return new / "lib/python3.12/site-packages"


def test_what_suits_any_python_moves_to_the_new_site_packages(tmp_path):
    script = "#!{slot}/bin/python3.9\nimport pure\n"
    files = wheel_files("pure", {"pure.py": "", "../../../bin/pure": script})
    files |= wheel_files("stable", {"stable.abi3.so": library(source=EXTENSION)})
    files |= {"old.egg-link": "/src/old\n.", "easy-install.pth": "/src/old\n{slot}/lib/python3.9/site-packages/a.egg\n"}
    site, link = carry(tmp_path, files), tmp_path / ".gpuenv/env"
    assert {"pure.py", "stable.abi3.so", "old.egg-link"} < {path.name for path in site.iterdir()}
    assert (site / "../../../bin/pure").read_text() == f"#!{link}/bin/python\nimport pure\n"
    assert (site / "easy-install.pth").read_text() == f"/src/old\n{link}/lib/python3.12/site-packages/a.egg\n"


def test_what_was_compiled_for_the_old_python_is_named(tmp_path):
    compiled, checkout = library(source=EXTENSION), tmp_path / "my checkout"
    (checkout / "ops").mkdir(parents=True)
    (checkout / "ops/__init__.py").touch()
    (checkout / "ops/_C.so").write_bytes(compiled)
    origin = json.dumps({"url": checkout.as_uri(), "dir_info": {"editable": True}}).encode()
    files = wheel_files("fast", {"fast.cpython-39-x86_64-linux-gnu.so": compiled})
    files |= wheel_files("ops", {"ops.pth": str(checkout), "ops-1.dist-info/direct_url.json": origin})
    files |= {"apex-0.1-py3.9-linux-x86_64.egg/amp_C.so": compiled}
    with pytest.raises(SetupError) as error:
        carry(tmp_path, files)
    names = ("apex 0.1", "fast 1", "ops 1")
    assert str(error.value).splitlines()[1:-1] == [f"  {name}: it is compiled for python3.9" for name in names]
    assert list(Path(tmp_path).glob(".gpuenv/*/*-2/lib/*/site-packages/*")) == []
