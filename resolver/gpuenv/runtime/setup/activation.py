"""Writing the scripts that make an active environment find its CUDA libraries and build CUDA extensions."""

import os
import shlex
from pathlib import Path
from typing import Dict, List, NamedTuple, Optional, Sequence

from .. import cuda_compat
from ..launch import activation_commands
from ..location import WITHOUT_GPU, original_link, site_packages, stable_path, write_record
from ..toolkits import cuda_home
from . import startup
from .loader import link_libraries, link_variables, link_xla_tools, uses_xla

# conda sources these in alphabetical order, and in reverse on deactivation. nvcc's own script is
# ~cuda-nvcc_activate.sh; it sets TORCH_CUDA_ARCH_LIST, so this one has to come later.
SCRIPT = "~~gpuenv.sh"
WSL_DRIVER = "/usr/lib/wsl/lib"
ENTRY = "activate.sh"
_MARK = "# Written by gpuenv."
_WITHOUT_CUDA = "if command -v nvidia-smi >/dev/null; then echo 'warning: This environment has no CUDA.' >&2; fi"
LIST_SEPARATORS = {"PATH": ":", "CPATH": ":", "LD_LIBRARY_PATH": ":", "XLA_FLAGS": " "}
"""The variables whose values from before activation stay, after the environment's own."""
# In a copy of the project, PREFIX is either a folder of its own or a link that still leads to the original's slot.
_COPY_GUARD = """\
_gpuenv_is_copy() {{
    case $1 in */activate.sh) set -- "${{1%/*}}" ;; *) return 1 ;; esac
    [ "$1" -ef {prefix} ] || return 0
    [ "${{1##*/}}" = {link_name} ] && [ "$(readlink "$1")" = {prefix} ] && [ ! "$(dirname "$1")" -ef {link_folder} ]
}}
if _gpuenv_is_copy "${{BASH_SOURCE:-$0}}"; then
    unset -f _gpuenv_is_copy
    echo 'error: This environment was moved or copied. Make it anew with `gpuenv install` or setup.sh.' >&2
    return 2
fi
unset -f _gpuenv_is_copy
"""


def link_compilers(prefix: Path) -> None:
    """Give conda's compilers the short names that build scripts call."""
    for name in ("cc", "gcc", "c++", "g++", "cpp"):
        link = prefix / "bin" / name
        for program in prefix.glob(f"bin/*-conda*-linux-gnu-{name}"):
            if not os.path.lexists(str(link)):
                link.symlink_to(program.name)


def prefer_own_libstdcxx(prefix: Path) -> None:
    """Have Python load the environment's libstdc++ at start.

    A torch wheel would load the machine's, which may be older than extensions compiled here need.
    """
    library = prefix / "lib" / "libstdc++.so.6"
    if library.exists():
        line = f"import ctypes, os; os.path.exists({str(library)!a}) and ctypes.CDLL({str(library)!a})\n"
        (site_packages(prefix) / "gpuenv-libstdcxx.pth").write_text(line)


def link_nvrtc(prefix: Path) -> None:
    """Link libnvrtc.so beside cuDNN 8, which opens that name. NVIDIA's wheels have no such file."""
    wheels = site_packages(prefix) / "nvidia"
    link = wheels / "cudnn" / "lib" / "libnvrtc.so"
    for library in wheels.glob("cuda_nvrtc/lib/libnvrtc.so.*"):
        if link.with_name("libcudnn.so.8").exists() and not os.path.lexists(str(link)):
            link.symlink_to(os.path.relpath(str(library), str(link.parent)))


def include_folders(prefix: Path) -> List[Path]:
    """Return the folders of CUDA's headers: conda's under targets/, and one for each of NVIDIA's wheels."""
    wheels = site_packages(prefix) / "nvidia"
    # The runtime's headers must be those of the nvcc that reads them, so the wheel's are left out.
    libraries = [path for path in sorted(wheels.glob("*/include")) if path.parent.name != "cuda_runtime"]
    return sorted(prefix.glob("targets/*/include")) + libraries


def fixed_variables(home: Optional[str], arch_list: str) -> Dict[str, Optional[str]]:
    """Return the values that replace the user's, given the CUDA toolkit's folder. None unsets a variable."""
    return {
        "CUDA_HOME": home,
        "CUDA_PATH": home,
        "CUDACXX": home and os.path.join(home, "bin", "nvcc"),
        "TORCH_CUDA_ARCH_LIST": arch_list or None,
        # A torch under ~/.local would otherwise shadow the environment's.
        "PYTHONNOUSERSITE": "1",
    }


def _headers_for_cupy(prefix: Path) -> Dict[str, str]:
    """Return the CUDA_PATH that keeps a CuPy before 14 from compiling with the headers of the machine's toolkit."""
    site = site_packages(prefix)
    headers = [*site.glob("nvidia/*/include/cuda_fp16.h"), *prefix.glob("targets/*/include/cuda_fp16.h")]
    return {"CUDA_PATH": str(min(headers).parent.parent)} if headers and (site / "cupy").is_dir() else {}


def earlier_value(name: str) -> str:
    """Return the shell text that adds a list variable's value from before activation, if it has one."""
    return f"${{{name}:+{LIST_SEPARATORS[name]}${name}}}"


class Variables(NamedTuple):
    fixed: Dict[str, Optional[str]]
    """The values that replace the user's. None unsets a variable."""
    lists: Dict[str, str]
    """The values that go before the user's."""

    def shell_words(self) -> Dict[str, Optional[str]]:
        words = {name: value and shlex.quote(value) for name, value in self.fixed.items()}
        words.update((name, f'{shlex.quote(value)}"{earlier_value(name)}"') for name, value in self.lists.items())
        return words

    def for_running_python(self) -> List[Dict[str, str]]:
        """Return the arguments of startup.use_own_compilers. The rest is read only when a process starts."""
        fixed = {name: value for name, value in self.fixed.items() if value and name != "PYTHONNOUSERSITE"}
        lists = {name: value for name, value in self.lists.items() if name != "LD_LIBRARY_PATH"}
        return [fixed, lists, LIST_SEPARATORS]


def variables(prefix: Path, cuda: str, arch_list: str, frameworks: Sequence[str]) -> Variables:
    """Return what activation sets."""
    home = str(prefix) if (prefix / "bin" / "nvcc").exists() else cuda_home(prefix, cuda) if cuda else None
    values = fixed_variables(home, arch_list)
    if not frameworks:
        # No toolkit can be the wrong one then, and a package may look for the user's.
        values = {name: value for name, value in values.items() if value}
    if "torch" not in frameworks and not (prefix / "bin" / "nvcc").exists():
        values.update(_headers_for_cupy(prefix))
    for variable, name in (("CC", "cc"), ("CXX", "c++")):
        for program in prefix.glob(f"bin/*-conda*-linux-gnu-{name}"):
            values[variable] = str(program)
    values[startup.ACTIVE] = str(prefix)
    lists = {"CPATH": ":".join(map(str, include_folders(prefix) if home else []))}
    lists.update(link_variables(prefix, frameworks))
    if os.path.isdir(WSL_DRIVER):
        # cuDNN 8 opens libcuda.so, which WSL does not put in the loader's cache.
        lists["LD_LIBRARY_PATH"] += f":{WSL_DRIVER}"
    return Variables(values, {name: value for name, value in lists.items() if value})


def _assignment(name: str, word: str, prefix: Path) -> str:
    """Build systems record these values, so they name the stable path wherever that leads to this environment."""
    stable = stable_path(prefix)
    stable_word = word.replace(str(prefix), str(stable))
    if stable_word == word:
        return f"export {name}={word}"
    is_current = f"[ {shlex.quote(str(stable))} -ef {shlex.quote(str(prefix))} ]"
    return f"if {is_current}; then export {name}={stable_word}; else export {name}={word}; fi"


def write_cuda_compat(prefix: Path, rule: Sequence[str]) -> List[str]:
    """Have Python load cuda-compat where the rule says so, and return the commands with which activation does.

    One environment may serve machines with different drivers, so each start and each activation decides anew.
    """
    module, start = (site_packages(prefix) / name for name in ("_gpuenv_cuda_compat.py", "gpuenv-cuda-compat.pth"))
    if not rule:
        for path in filter(Path.exists, (start, module)):
            path.unlink()
        return []
    folder = str(prefix / cuda_compat.FOLDER)
    write_record(module, Path(cuda_compat.__file__).read_text())
    write_record(start, f"import {module.stem}; {module.stem}.load({', '.join(map(ascii, [folder, *rule]))})\n")
    question = " ".join(map(shlex.quote, [str(prefix / "bin/python"), "-I", "-S", str(module), *rule]))
    return [f'if {question}; then export LD_LIBRARY_PATH={shlex.quote(folder)}":$LD_LIBRARY_PATH"; fi']


def write_scripts(prefix: Path, words: Dict[str, Optional[str]], last_commands: Sequence[str] = ()) -> None:
    # A folder that was installed on a login node may be activated on a GPU node.
    activate, deactivate = [_WITHOUT_CUDA] * (prefix / WITHOUT_GPU).exists(), []
    for name, word in words.items():
        saved = "_GPUENV_SAVED_" + name
        activate.append(f'if [ -n "${{{name}+set}}" ]; then export {saved}="${name}"; else unset {saved}; fi')
        activate.append(_assignment(name, word, prefix) if word else f"unset {name}")
        deactivate.append(f'if [ -n "${{{saved}+set}}" ]; then export {name}="${saved}"; else unset {name}; fi')
        deactivate.append(f"unset {saved}")
    for folder, lines in (("activate.d", [*activate, *last_commands]), ("deactivate.d", deactivate)):
        write_record(prefix / "etc" / "conda" / folder / SCRIPT, "\n".join([_MARK, *lines, ""]))


def write_entry(prefix: Path) -> None:
    """Write the file that does what `conda activate` does, for a machine without conda."""
    if (prefix / ENTRY).exists() and not (prefix / ENTRY).read_bytes().startswith(_MARK.encode()):
        return
    text, link = (
        f"{_MARK} Source this file in bash or zsh to activate the environment without conda.\n",
        original_link(prefix),
    )
    if link:
        paths = {"prefix": prefix, "link_name": link.name, "link_folder": link.parent}
        text += _COPY_GUARD.format(**{name: shlex.quote(str(path)) for name, path in paths.items()})
    write_record(prefix / ENTRY, text + activation_commands(prefix))


def write_startup(prefix: Path, active: Variables) -> None:
    """Have the Python of a slot run startup.py."""
    link = original_link(prefix)
    if link:
        (prefix / startup.IN_USE).touch()
        write_record(site_packages(prefix) / "_gpuenv_startup.py", Path(startup.__file__).read_text())
        arguments = ", ".join(ascii(str(path)) for path in (prefix, link, stable_path(prefix)))
        compilers = ", ".join(map(ascii, [str(prefix), str(stable_path(prefix)), *active.for_running_python()]))
        write_record(
            site_packages(prefix) / "gpuenv-startup.pth",
            f"import _gpuenv_startup as s; s.start({arguments}); s.use_own_compilers({compilers})\n",
        )


def write_activation(
    prefix: Path, cuda: str, arch_list: str, frameworks: Sequence[str], compat_rule: Sequence[str] = ()
) -> None:
    """Write all the links and scripts.

    `cuda` is empty for a lock without CUDA, `arch_list` without torch, and `compat_rule` without cuda-compat.
    """
    link_compilers(prefix)
    prefer_own_libstdcxx(prefix)
    link_nvrtc(prefix)
    link_libraries(prefix)
    if uses_xla(frameworks):
        link_xla_tools(prefix)
    active = variables(prefix, cuda, arch_list, frameworks)
    write_scripts(prefix, active.shell_words(), write_cuda_compat(prefix, compat_rule))
    write_entry(prefix)
    write_startup(prefix, active)
