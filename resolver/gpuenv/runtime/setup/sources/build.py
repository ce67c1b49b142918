"""Build an add-on against the environment's torch, and install it. The environment must be active.

The recipe has:

    source              a folder or an archive
    wheels              the folder for the built wheel; if one is there already, nothing is compiled
    log                 the file for the build's output
    arguments           for setup.py
    variables           for the build, with the fields of `build_variables` filled in
    links               from paths in the source to the files of the environment that take their place
    offline             whether the lock holds all that the build needs, so that it may download nothing
    editable            whether it is one of the project's own packages
    kernels             whether the wheel must hold GPU code if the source has any
    gigabytes_per_job   the memory that one compiler may take

Progress goes to standard output, and the cause of a failure to standard error.
"""

import hashlib
import os
import platform
import re
import shutil
import sys
import sysconfig
import tempfile
import zipfile
from functools import partial
from pathlib import Path
from typing import IO, Any, Callable, Dict, Iterator, List

from ...fatbin import fatbins
from ...launch import output_of
from ...probe.frameworks.extension import first_error
from ..contents import file_sha256
from .build_variables import variables_for_builds

# What earlier builds, version control and gpuenv itself leave in a checkout.
_LEFTOVERS = re.compile(r"\.git|\.gpuenv|\.?venv|__pycache__|.*\.egg-info|.*\.(so|o|pyc)|conda-lock\.yml")
# A compiler's command line, after ninja's count if it is ninja that runs it.
_COMPILING = re.compile(r"\s*(\[\d+/\d+\] )?.* -c (\S+\.(?:cu|cpp|cc|c))\b")
PIP = (sys.executable, "-m", "pip", "--isolated", "--disable-pip-version-check")
_NO_DOWNLOADS = ("--no-deps", "--no-index")
_LEFTOVERS_AT_TOP = ("build", "dist", "environment.yml")
# Nothing listens on the discard port, so wget, curl, git and Python all fail at once.
_NO_NETWORK = dict.fromkeys(("http_proxy", "https_proxy", "ftp_proxy", "all_proxy"), "http://127.0.0.1:9")


def leftovers(root: str, folder: str, names: List[str]) -> List[str]:
    return [name for name in names if _LEFTOVERS.fullmatch(name) or (folder == root and name in _LEFTOVERS_AT_TOP)]


def source_digest(source: Path) -> str:
    """Return the digest of an archive, or of a checkout less what earlier builds left in it."""
    if source.is_file():
        return file_sha256(source)
    entries = []
    for parent, folders, files in os.walk(str(source)):
        skipped = set(leftovers(str(source), parent, folders + files))
        folders[:] = set(folders) - skipped
        paths = (Path(parent, name) for name in set(files) - skipped)
        entries += [f"{path.relative_to(source)!a} {source_digest(path)}" for path in paths if path.is_file()]
    return hashlib.sha256("\n".join(sorted(entries)).encode()).hexdigest()


def free_memory() -> int:
    """Return the free memory in bytes. A container or a Slurm job may be allowed less than the machine has."""
    amounts = [int(kb) * 1024 for kb in re.findall(r"MemAvailable:\s+(\d+)", Path("/proc/meminfo").read_text())]
    groups = re.findall(r"^(?:0:|\d+:memory):/(.*)$", Path("/proc/self/cgroup").read_text(), re.MULTILINE)
    for group in (folder for name in groups for folder in (Path(name), *Path(name).parents)):
        for limit in (
            Path("/sys/fs/cgroup", group, "memory.max"),
            Path("/sys/fs/cgroup/memory", group, "memory.limit_in_bytes"),
        ):
            if limit.exists() and limit.read_text().strip().isdigit():
                amounts.append(int(limit.read_text()))
    return min(amounts)


def job_count(cores: int, memory: int, gigabytes_per_job: int) -> int:
    return max(1, min(cores, memory // (gigabytes_per_job << 30)))


def gencode_flags(arch_list: str) -> Iterator[str]:
    """Yield nvcc's flags for a TORCH_CUDA_ARCH_LIST."""
    for major, minor, ptx in re.findall(r"(\d+)\.(\d)(\+PTX)?", arch_list):
        for kind in ("sm", "compute") if ptx else ("sm",):
            yield f"-gencode=arch=compute_{major}{minor},code={kind}_{major}{minor}"


def _jobs_here(gigabytes_per_job: int) -> int:
    if platform.system() != "Linux":
        # A Mac has no /proc, and compiles no kernels, which are what takes the memory.
        return os.cpu_count() or 1
    return job_count(len(os.sched_getaffinity(0)), free_memory(), gigabytes_per_job)


def build_variables(recipe: Dict[str, Any]) -> Dict[str, str]:
    jobs = os.environ.get("MAX_JOBS") or str(_jobs_here(recipe["gigabytes_per_job"]))
    arch_list = os.environ.get("TORCH_CUDA_ARCH_LIST", "")
    archs = re.findall(r"(\d+)\.(\d)", arch_list)
    cuda_home = os.environ.get("CUDA_HOME") or sys.prefix
    fields = {
        "{prefix}": sys.prefix,
        "{cuda_home}": cuda_home,
        "{gencode}": " ".join(gencode_flags(arch_list)),
        "{jobs}": jobs,
        "{arch_list}": ";".join(map(".".join, archs)),
        "{archs}": ",".join(major + minor for major, minor in archs),
        "{major_archs}": ";".join(sorted({major + "0" for major, _ in archs}, key=int)),
    }
    variables = dict(variables_for_builds(os.environ), MAX_JOBS=jobs, PYTHONUNBUFFERED="1")
    if recipe["kernels"]:
        # This is the custom by which a setup.py builds its kernels on a machine without a GPU.
        variables["FORCE_CUDA"] = "1"
    # Some builds call plain `nvcc`, which must not be that of another toolkit on PATH.
    folders = [os.path.join(sys.prefix, "bin"), os.path.join(cuda_home, "bin"), *os.get_exec_path()]
    variables["PATH"] = os.pathsep.join(dict.fromkeys(folders))
    if recipe["offline"]:
        variables = {name: value for name, value in variables.items() if not name.lower().endswith("_proxy")}
        variables.update(_NO_NETWORK, PIP_NO_INDEX="1")
    for name, value in recipe["variables"].items():
        variables[name] = re.sub("|".join(map(re.escape, fields)), lambda match: fields[match.group()], value)
    return variables


def unpack(source: str, folder: Path) -> Path:
    """Unpack or copy the source, and return its root. A copy holds no object files of another torch."""
    if os.path.isdir(source):
        shutil.copytree(
            source, str(folder), ignore=lambda at, names: leftovers(source, at, names), ignore_dangling_symlinks=True
        )
    else:
        shutil.unpack_archive(source, str(folder))
    for root in (folder, *sorted(folder.iterdir())):
        if (root / "setup.py").exists() or (root / "pyproject.toml").exists():
            return root
    sys.exit("the source has neither a setup.py nor a pyproject.toml")


def link_locked_files(root: Path, links: Dict[str, str]) -> None:
    """Put the environment's files where the build would otherwise download and compile its own."""
    for place, locked in links.items():
        if not os.path.lexists(str(root / place)):
            (root / place).parent.mkdir(parents=True, exist_ok=True)
            (root / place).symlink_to(Path(sys.prefix, locked))


def name_cuda_libraries(folder: Path) -> Path:
    """Fill a folder in which the linker finds `-lcusparse` and its like. NVIDIA's wheels have only versioned names."""
    folder.mkdir()
    wheels = Path(sysconfig.get_paths()["purelib"], "nvidia").glob("*/lib/lib*.so.*")
    for name, library in {path.name.partition(".so")[0]: path for path in sorted(wheels)}.items():
        (folder / f"{name}.so").symlink_to(library)
    return folder


def has_library(wheel: Path) -> bool:
    with zipfile.ZipFile(str(wheel)) as archive:
        return any(".so" in Path(name).suffixes for name in archive.namelist())


def has_gpu_code(wheel: Path, scratch: Path) -> bool:
    with zipfile.ZipFile(str(wheel)) as archive:
        libraries = [entry for entry in archive.infolist() if ".so" in entry.filename and entry.file_size]
        return any(any(fatbins(archive.extract(entry, str(scratch)))) for entry in libraries)


def _report_line(log: IO[bytes], line: str) -> None:
    """Write a line of the build's output to its log, and show the file that it compiles, if any."""
    log.write(line.encode())
    compiled = _COMPILING.match(line.encode("ascii", "ignore").decode())
    if compiled:
        print((compiled.group(1) or "") + os.path.basename(compiled.group(2)), flush=True)


def build(recipe: Dict[str, Any], root: Path, scratch: Path) -> Path:
    """Build the source that is at `root`, and return the wheel."""
    out = scratch / "out"
    link_locked_files(root, recipe["links"])
    if recipe["arguments"]:
        # How pip passes arguments to setup.py has changed twice; setup.py itself takes them in every era.
        command = [sys.executable, "setup.py", "bdist_wheel", "--dist-dir", str(out), *recipe["arguments"]]
    else:
        # Run in the old way, setuptools would download whatever `setup_requires` names.
        options = ("--use-pep517", "--no-build-isolation", "--no-cache-dir", "--verbose")
        command = [*PIP, "wheel", *_NO_DOWNLOADS, *options, "--wheel-dir", str(out), "."]
    variables = build_variables(recipe)
    # Some builds download a wheel from their makers, unless a switch of this form tells them to compile.
    script = (root / "setup.py").read_bytes().decode("ascii", "ignore") if (root / "setup.py").exists() else ""
    variables.update(dict.fromkeys(re.findall(r"""(\w+_FORCE_BUILD)["'], *["']FALSE""", script), "TRUE"))
    variables["LDFLAGS"] = "{} -L{}".format(variables.get("LDFLAGS", ""), name_cuda_libraries(scratch / "lib"))
    if recipe["kernels"]:
        print("compiling with {} jobs".format(variables["MAX_JOBS"]), flush=True)
    with open(recipe["log"], "wb", buffering=0) as log:
        code, output = output_of(command, partial(_report_line, log), cwd=str(root), env=variables)
    if code:
        sys.exit(first_error(output))
    wheel = next(out.glob("*.whl"))
    # A project's own setup.py may leave its extension out unless a switch of its own is set.
    is_left_out = recipe["editable"] and not has_library(wheel)
    if recipe["kernels"] and not is_left_out and any(root.rglob("*.cu")) and not has_gpu_code(wheel, scratch / "check"):
        sys.exit("it built without its CUDA kernels; its setup.py may ask for a GPU, or for a flag")
    return wheel


def install_through_cache(recipe: Dict[str, Any], make_wheel: Callable[[Dict[str, Any], Path], Path]) -> None:
    """Install the wheel that is in the recipe's folder for it. If there is none, it is made in a scratch folder."""
    wheels = Path(recipe["wheels"])
    if not any(wheels.glob("*.whl")):
        with tempfile.TemporaryDirectory(dir=".") as scratch:
            try:
                wheel = make_wheel(recipe, Path(scratch).resolve())
            except shutil.ReadError:
                sys.exit("the source is not a folder, a tar archive or a zip file")
            # Another node may share the cache without seeing this one's lock.
            draft = wheels / f"{os.path.basename(scratch)}.draft"
            Path(shutil.move(str(wheel), str(draft))).replace(wheels / wheel.name)
    code, output = output_of([*PIP, "install", *_NO_DOWNLOADS, "--force-reinstall", str(next(wheels.glob("*.whl")))])
    if code:
        sys.exit(first_error(output))


def _plain_wheel(recipe: Dict[str, Any], scratch: Path) -> Path:
    return build(recipe, unpack(recipe["source"], scratch / "source"), scratch)


def main(recipe: Dict[str, Any]) -> None:
    install_through_cache(recipe, _plain_wheel)
