"""The options that several commands share."""

import re
from pathlib import Path
from typing import Annotated

from typer import Argument, Option

from gpuenv.cli.common import completions

PACKAGE_NAME = re.compile(r"\w[\w.-]*")
"""What `--upgrade` takes as a name, and not as a spec or another option."""

Gpus = Annotated[
    list[str] | None,
    Option(
        "--gpu",
        metavar="auto|NAME|sm_86|none",
        autocompletion=completions.gpus,
        help="The GPU, by name or capability. Repeat it for a fleet.",
    ),
]
Drivers = Annotated[
    list[str] | None,
    Option("--driver", metavar="VERSION", help="The NVIDIA driver, such as 550.120 or 535. One, or one per --gpu."),
]
Wsl = Annotated[bool, Option("--wsl", help="The machines run WSL 2, so --driver is the Windows driver.")]
Hosts = Annotated[
    list[Path] | None,
    Option(
        "--host", metavar="FILE", help="What `gpuenv detect --json`, nvidia-smi, sinfo or kubectl printed. Repeatable."
    ),
]
LockFile = Annotated[Path | None, Argument(metavar="[LOCK]", help="A lock, or its folder. Default: the nearest.")]
Prefix = Annotated[
    Path | None,
    Option("-p", "--prefix", metavar="PREFIX", help="A conda environment, a venv or a Python interpreter."),
]
CompileOnly = Annotated[bool, Option("--compile-only", help="Verify all that needs no GPU, and exit 0 if it passes.")]
Locked = Annotated[bool, Option("--locked", help="Fail if the lock is not up to date, and never change it. For CI.")]
Offline = Annotated[bool, Option("--offline", help="Use only what is in the cache.")]
Json = Annotated[bool, Option("--json", help="Print one JSON object.")]
Verbose = Annotated[bool, Option("-v", "--verbose", help="Also show the solvers' and compilers' own output.")]
Platform = Annotated[
    list[str] | None,
    Option(
        "--platform",
        metavar="SUBDIR",
        autocompletion=completions.platforms,
        help="linux-64 or linux-aarch64. osx-arm64 adds a Mac. Repeatable.",
    ),
]
DropTargets = Annotated[
    list[str] | None,
    Option(
        "--drop-target",
        metavar="none|osx-arm64|gpu",
        autocompletion=completions.one_of("none", "osx-arm64", "gpu"),
        help="Take these machines out of the lock. Repeatable.",
    ),
]
Glibc = Annotated[str | None, Option("--glibc", metavar="VERSION", help="The oldest glibc to run on. Default: 2.28.")]
Python = Annotated[str | None, Option("--python", metavar="VERSION", help="Use this Python.")]
Nvcc = Annotated[
    str | None, Option("--nvcc", metavar="VERSION", help="The machine's own CUDA toolkit. Default: what this one has.")
]
ProjectSources = Annotated[
    bool, Option("--project-sources", help="Use the channels, indexes and URLs that the project or its lock names.")
]
NoGpuCheck = Annotated[
    list[str] | None,
    Option(
        "--no-gpu-check",
        metavar="NAME",
        autocompletion=completions.locked_packages,
        help="The CPU will do for this package. Repeatable.",
    ),
]
ForwardCompat = Annotated[
    bool, Option("--forward-compat", help="Let NVIDIA's cuda-compat stand in for the old driver of a data-centre card.")
]
Groups = Annotated[
    list[str] | None,
    Option("--group", metavar="NAME", help="Also take this dependency group or extra of the project. Repeatable."),
]
Builds = Annotated[
    list[str] | None,
    Option("--build", metavar="NAME|DIR", help="Compile this package or folder against torch. Repeatable."),
]
BuildFrom = Annotated[
    list[str] | None,
    Option("--build-from", metavar="NAME=PATH", help="Build an add-on from this checkout or archive. Repeatable."),
]
LockFolder = Annotated[
    Path | None, Option("-o", "--output", metavar="DIR", help="The folder of the lock. Default: the nearest.")
]
ChangedPrefix = Annotated[
    Path | None,
    Option("-p", "--prefix", metavar="PREFIX", help="The environment to update. Default: the one beside the lock."),
]
NoInstall = Annotated[bool, Option("--no-install", help="Change the files, and leave the environment as it is.")]
