"""Empty wheels that stand for conda's packages while uv resolves.

Excluding those packages from uv's view would leave their dependents' ranges unchecked. Shown a wheel of the right
name and version, uv backtracks to a dependent that accepts it.
"""

import zipfile
from pathlib import Path


def write_stub(folder: Path, name: str, version: str) -> Path:
    stem = f"{name.replace('-', '_')}-{version}"
    path = folder / f"{stem}-py3-none-any.whl"
    folder.mkdir(exist_ok=True)
    with zipfile.ZipFile(path, "w") as wheel:
        wheel.writestr(f"{stem}.dist-info/METADATA", f"Metadata-Version: 2.1\nName: {name}\nVersion: {version}\n")
        wheel.writestr(f"{stem}.dist-info/WHEEL", "Wheel-Version: 1.0\nRoot-Is-Purelib: true\nTag: py3-none-any\n")
    return path
