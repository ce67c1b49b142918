"""Real ELF libraries with stand-in GPU code: fat binaries whose entries have headers and no kernels.

tests/live holds the same reader against the output of a real nvcc.
"""

import struct
import subprocess
import tempfile
from functools import cache
from pathlib import Path


def fatbin(names):
    """A last name such as `@12.4` gives each entry the head of a cubin or of PTX from that CUDA."""
    entries, (names, _, cuda) = b"", names.partition("@")
    for name in names.split():
        kind, _, arch = name.partition("_")
        flags = {"a": 1 << 20, "f": 1 << 21}.get(arch[-1], 0)
        cubin = struct.pack("<4s16xI", b"\x7fELF", int(cuda.replace(".", "") or 0))
        ptx = f"// Cuda compilation tools, release {cuda}".encode()
        payload = bytes(8) if not cuda else cubin if kind == "sm" else ptx
        fields = (2 if kind == "sm" else 1, 0x101, 64, len(payload), int(arch.rstrip("af")), flags)
        entries += struct.pack("<HHIQ12xI8xQ16x", *fields) + payload
    return struct.pack("<IHHQ", 0xBA55ED50, 1, 16, len(entries)) + entries


@cache
def library(*fatbins, source="", flags=()):
    """The bytes of a shared library. Each argument is one fat binary, such as "sm_80 compute_80"."""
    data = b"".join(map(fatbin, fatbins))
    if data:
        source += f'\n__attribute__((used, section(".nv_fatbin"))) const char code[] = {{{",".join(map(str, data))}}};'
    with tempfile.TemporaryDirectory() as folder:
        path = Path(folder, "library.so")
        command = ["cc", "-shared", "-fPIC", "-x", "c", "-", "-o", path, *flags]
        subprocess.run(command, input=source + "\nint anchor;", text=True, check=True)
        return path.read_bytes()
