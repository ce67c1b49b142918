"""Starting a program in an environment: activating it, and running one of these scripts under its Python."""

import json
import os
import shlex
import shutil
import signal
import subprocess
import tempfile
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any, Callable, Dict, Iterator, List, Optional, Tuple

from .errors import Exit, SetupError
from .location import read_record, stable_path

# conda's own scripts fail under `set -u`, and a batch script is likely to have it on.
_ACTIVATION = """\
_gpuenv_source() {{
    # A glob's order would depend on the locale.
    while IFS= read -r _gpuenv_script <&3; do
        case $_gpuenv_script in *.sh) . "$1/$_gpuenv_script" ;; esac
    done 3<<END
$(LC_ALL=C command ls --quoting-style=literal "$@" 2>/dev/null)
END
}}
_gpuenv_options=$-
set +eu
[ -z "$CONDA_PREFIX" ] || _gpuenv_source "$CONDA_PREFIX/etc/conda/deactivate.d" --reverse
export CONDA_PREFIX={prefix}
[ ! {stable} -ef "$CONDA_PREFIX" ] || CONDA_PREFIX={stable}
export PATH="$CONDA_PREFIX/bin${{PATH:+:$PATH}}"
unset PYTHONHOME VIRTUAL_ENV
{exports}_gpuenv_source "$CONDA_PREFIX/etc/conda/activate.d"
case $_gpuenv_options in *e*) set -e ;; esac
case $_gpuenv_options in *u*) set -u ;; esac
unset -f _gpuenv_source
unset _gpuenv_options _gpuenv_script
"""
_START = """\
import json, pathlib, sys
sys.path.insert(0, '.')
from gpuenv_runtime.{module} import main
main(*json.loads(pathlib.Path('arguments.json').read_text()))
"""


def output_of(command: List[str], show: Optional[Callable[[str], None]] = None, **options: Any) -> Tuple[int, str]:
    """Run a program, and return its exit code and output. `show` gets each line as it comes, and Popen the options."""
    options.setdefault("stderr", subprocess.STDOUT)
    lines = []
    with subprocess.Popen(command, stdin=subprocess.DEVNULL, stdout=subprocess.PIPE, **options) as process:
        for line in process.stdout or ():
            lines.append(line.decode(errors="replace"))
            if show:
                show(lines[-1])
    return process.returncode, "".join(lines)


def declared_variables(prefix: Path) -> Dict[str, str]:
    """Return the variables that a conda environment's packages, its environment.yml and its owner have set for it."""
    records = [read_record(path) for path in sorted(prefix.glob("etc/conda/env_vars.d/*.json"))]
    records.append(read_record(prefix / "conda-meta/state").get("env_vars", {}))
    merged = {name: str(value) for record in records for name, value in record.items()}
    # This value is what `conda env config vars unset` leaves.
    return {name: value for name, value in merged.items() if value != "***unset***"}


def activation_commands(prefix: Path) -> str:
    """Return the commands for bash or zsh that do what `conda activate` does."""
    exports = (f"export {shlex.quote(f'{name}={value}')}\n" for name, value in declared_variables(prefix).items())
    return _ACTIVATION.format(
        prefix=shlex.quote(str(prefix)), stable=shlex.quote(str(stable_path(prefix))), exports="".join(exports)
    )


def active_variables(prefix: Path) -> Dict[str, str]:
    """Return this process's variables as they are once the conda environment has been activated."""
    active = os.environ.get("CONDA_PREFIX")
    outgoing = declared_variables(Path(active)) if active else {}
    # capture_output came with Python 3.7.
    result = subprocess.run(  # noqa: UP022
        ["bash", "--noprofile", "--norc", "-c", f"{{\n{activation_commands(prefix)}}} >&2\nexec /usr/bin/env -0"],
        env={name: value for name, value in os.environ.items() if name == "PATH" or name not in outgoing},
        stdin=subprocess.DEVNULL,
        stdout=subprocess.PIPE,
        stderr=subprocess.PIPE,
    )
    if result.returncode or not result.stdout:
        raise SetupError(Exit.EXTERNAL, f"Activating {prefix} failed: {os.fsdecode(result.stderr).strip()}")
    return dict(entry.split("=", 1) for entry in os.fsdecode(result.stdout).split("\0") if "=" in entry)


@contextmanager
def runtime_script(python: Path, module: str, *arguments: object) -> Iterator[Tuple[List[str], Path]]:
    """Yield the command that calls the `main` of a module of this package, and a temporary folder to run it in.

    The package is copied there, so that nothing else of gpuenv's installation lands on the environment's path.
    The arguments of `main` must suit JSON.
    """
    with tempfile.TemporaryDirectory(prefix="gpuenv-") as folder:
        copy = os.path.join(folder, "gpuenv_runtime")
        shutil.copytree(os.path.dirname(__file__), copy, ignore=shutil.ignore_patterns("__pycache__"))
        Path(folder, "arguments.json").write_text(json.dumps(arguments))
        yield [str(python), "-c", _START.format(module=module)], Path(folder)


@contextmanager
def started_script(
    python: Path, module: str, *arguments: object, **options: Any
) -> Iterator[Tuple["subprocess.Popen[bytes]", Path]]:
    """Start a script that may hang, and yield its process and folder. Its output goes to the file `log` there.

    The options are for Popen. At the end the script is killed with all that it has started, such as a compiler.
    """
    with runtime_script(python, module, *arguments) as (command, folder), (folder / "log").open("wb") as log:
        process = subprocess.Popen(command, cwd=str(folder), stdout=log, stderr=log, start_new_session=True, **options)
        try:
            yield process, folder
        finally:
            with suppress(ProcessLookupError):
                os.killpg(process.pid, signal.SIGKILL)
            if process.stdin:
                process.stdin.close()
            # A process that is stuck inside the driver may outlive SIGKILL.
            with suppress(subprocess.TimeoutExpired):
                process.wait(1)
