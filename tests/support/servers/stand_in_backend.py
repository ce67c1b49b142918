"""The build backend of the world's source packages. In place of compiling, it picks a ready library.

Like a real extension's, it imports torch, so it fails in an isolated build. Each build adds a line to the file that
STANDIN_BUILDS names.
"""

import os
import zipfile
from email import message_from_file
from pathlib import Path

import torch


def build_wheel(folder, config_settings=None, metadata_directory=None):
    with open("PKG-INFO") as file:
        metadata = message_from_file(file)
    if Path("broken").exists():
        print("[1/2] nvcc -c kernel.cu\nc++ -c src/other.cpp -o other.o")
        print("kernel.cu(3): error: identifier is undefined\nninja: build stopped")
        raise RuntimeError("Error compiling objects for extension")
    with open(os.environ["STANDIN_BUILDS"], "a") as log:
        print(metadata["Name"], torch.__version__, os.environ["TORCH_CUDA_ARCH_LIST"], file=log)
    module = metadata["Name"].replace("-", "_")
    stem = f"{module}-{metadata['Version']}"
    with zipfile.ZipFile(f"{folder}/{stem}-py3-none-any.whl", "w") as wheel:
        wheel.writestr(f"{module}/__init__.py", "")
        wheel.write("none.bin" if Path("cpu-only").exists() else "sm_86.bin", f"{module}/_C.so")
        wheel.write("PKG-INFO", f"{stem}.dist-info/METADATA")
        wheel.writestr(f"{stem}.dist-info/WHEEL", "Wheel-Version: 1.0\nRoot-Is-Purelib: true\nTag: py3-none-any\n")
        wheel.writestr(f"{stem}.dist-info/RECORD", "")
    return f"{stem}-py3-none-any.whl"
