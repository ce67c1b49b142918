"""Write the scripts that make an active environment build CUDA extensions.

Arguments: the CUDA release, TORCH_CUDA_ARCH_LIST (empty without torch), and the names of the frameworks.
"""

import json
import os
import shlex
import sys
import sysconfig
from pathlib import Path
from typing import Dict, List, Optional

from ..location import built_for, lasting_path
from ..toolkits import cuda_home
from . import startup
from .loader import lay_out

# conda sources these in alphabetical order, and in reverse on deactivation. nvcc's own script is
# ~cuda-nvcc_activate.sh; it sets TORCH_CUDA_ARCH_LIST, so this one has to come later.
SCRIPT = "~~gpuenv.sh"
WSL_DRIVER = "/usr/lib/wsl/lib"
ENTRY = "activate.sh"
# conda's own scripts fail under `set -u`, and a batch script is likely to have it on.
_ENTRY_TEXT = """\
# Written by gpuenv. Source this file in bash or zsh to activate the environment without conda.
{guard}_gpuenv_source() {{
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
[ ! {lasting} -ef "$CONDA_PREFIX" ] || CONDA_PREFIX={lasting}
export PATH="$CONDA_PREFIX/bin${{PATH:+:$PATH}}"
unset PYTHONHOME VIRTUAL_ENV
{exports}_gpuenv_source "$CONDA_PREFIX/etc/conda/activate.d"
case $_gpuenv_options in *e*) set -e ;; esac
case $_gpuenv_options in *u*) set -u ;; esac
unset -f _gpuenv_source
unset _gpuenv_options _gpuenv_script
"""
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


def site_packages() -> Path:
    """By its real path. Python's own may lead through PREFIX, which is a link."""
    return Path(sysconfig.get_paths()["purelib"]).resolve()


def link_compilers(prefix: Path) -> None:
    """conda's compilers have only long names, and build scripts call the short ones."""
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
        (site_packages() / "gpuenv-libstdcxx.pth").write_text(line)


def link_nvrtc() -> None:
    """cuDNN 8 opens plain libnvrtc.so, and looks beside itself. NVIDIA's wheels have no file of that name."""
    wheels = site_packages() / "nvidia"
    link = wheels / "cudnn" / "lib" / "libnvrtc.so"
    for library in wheels.glob("cuda_nvrtc/lib/libnvrtc.so.*"):
        if link.with_name("libcudnn.so.8").exists() and not os.path.lexists(str(link)):
            link.symlink_to(os.path.relpath(str(library), str(link.parent)))


def include_folders(prefix: Path) -> List[Path]:
    """conda keeps CUDA's headers under targets/, and each of NVIDIA's wheels has a folder of its own."""
    wheels = site_packages() / "nvidia"
    # The runtime's headers must be those of the nvcc that reads them, so the wheel's are left out.
    libraries = [path for path in sorted(wheels.glob("*/include")) if path.parent.name != "cuda_runtime"]
    return sorted(prefix.glob("targets/*/include")) + libraries


def variables(prefix: Path, cuda: str, arch_list: str, *frameworks: str) -> Dict[str, Optional[str]]:
    """Each variable with the shell word for its value. None unsets it."""
    home = str(prefix) if (prefix / "bin" / "nvcc").exists() else cuda_home(prefix, cuda)
    values = {
        "CUDA_HOME": home,
        "CUDA_PATH": home,
        "CUDACXX": home and os.path.join(home, "bin", "nvcc"),
        "TORCH_CUDA_ARCH_LIST": arch_list or None,
        # A torch under ~/.local would otherwise shadow the environment's.
        "PYTHONNOUSERSITE": "1",
    }
    for variable, name in (("CC", "cc"), ("CXX", "c++")):
        for program in prefix.glob(f"bin/*-conda*-linux-gnu-{name}"):
            values[variable] = str(program)
    words = {name: value and shlex.quote(value) for name, value in values.items()}
    folders = include_folders(prefix) if home else []
    before = {"CPATH": ":".join(map(str, folders))}
    if set(frameworks) - {"torch"}:
        before.update(lay_out(prefix, site_packages()))
    if os.path.isdir(WSL_DRIVER):
        # cuDNN 8 opens libcuda.so, which WSL does not put in the loader's cache.
        before["LD_LIBRARY_PATH"] = ":".join(filter(None, [before.get("LD_LIBRARY_PATH"), WSL_DRIVER]))
    for name, value in before.items():
        if value:
            words[name] = f'{shlex.quote(value)}"${{{name}:+{" " if name == "XLA_FLAGS" else ":"}${name}}}"'
    return words


def _assignment(name: str, word: str, prefix: Path) -> str:
    """Build systems record these values, so they name the lasting path wherever that leads to this environment."""
    lasting = lasting_path(prefix)
    lasting_word = word.replace(str(prefix), str(lasting))
    if lasting_word == word:
        return f"export {name}={word}"
    is_current = f"[ {shlex.quote(str(lasting))} -ef {shlex.quote(str(prefix))} ]"
    return f"if {is_current}; then export {name}={lasting_word}; else export {name}={word}; fi"


def write_scripts(prefix: Path, words: Dict[str, Optional[str]]) -> None:
    activate, deactivate = [], []
    for name, word in words.items():
        saved = "_GPUENV_SAVED_" + name
        activate.append(f'if [ -n "${{{name}+set}}" ]; then export {saved}="${name}"; else unset {saved}; fi')
        activate.append(_assignment(name, word, prefix) if word else f"unset {name}")
        deactivate.append(f'if [ -n "${{{saved}+set}}" ]; then export {name}="${saved}"; else unset {name}; fi')
        deactivate.append(f"unset {saved}")
    for folder, lines in (("activate.d", activate), ("deactivate.d", deactivate)):
        _write(prefix / "etc" / "conda" / folder / SCRIPT, "\n".join(["# Written by gpuenv.", *lines, ""]))


def write_entry(prefix: Path) -> None:
    """Write the file that does what `conda activate` does, for a machine without conda."""
    exports = "".join(
        f"export {shlex.quote(name)}={shlex.quote(value)}\n"
        for path in sorted(prefix.glob("etc/conda/env_vars.d/*.json"))
        for name, value in json.loads(path.read_bytes()).items()
    )
    if not (prefix / ENTRY).exists() or (prefix / ENTRY).read_bytes().startswith(b"# Written by gpuenv."):
        link = built_for(prefix)
        paths = {"prefix": prefix, "lasting": lasting_path(prefix)}
        paths.update({"link_name": Path(link.name), "link_folder": link.parent} if link else {})
        words = {name: shlex.quote(str(path)) for name, path in paths.items()}
        guard = _COPY_GUARD.format(**words) if link else ""
        _write(prefix / ENTRY, _ENTRY_TEXT.format(guard=guard, exports=exports, **words))


def write_startup(prefix: Path) -> None:
    """Have the Python of a slot run startup.py."""
    link = built_for(prefix)
    if link:
        (prefix / startup.IN_USE).touch()
        _write(site_packages() / "_gpuenv_startup.py", Path(startup.__file__).read_text())
        arguments = ", ".join(ascii(str(path)) for path in (prefix, link, lasting_path(prefix)))
        _write(site_packages() / "gpuenv-startup.pth", f"import _gpuenv_startup; _gpuenv_startup.start({arguments})\n")


def _write(path: Path, text: str) -> None:
    path.parent.mkdir(parents=True, exist_ok=True)
    draft = path.with_suffix(".tmp")
    draft.write_bytes(os.fsencode(text))
    draft.replace(path)


def prepare(prefix: Path, cuda: str, arch_list: str, *frameworks: str) -> None:
    link_compilers(prefix)
    prefer_own_libstdcxx(prefix)
    link_nvrtc()
    write_scripts(prefix, variables(prefix, cuda, arch_list, *frameworks))
    write_entry(prefix)
    write_startup(prefix)


def main() -> None:
    prepare(Path(sys.prefix).resolve(), *sys.argv[1:])


if __name__ == "__main__":
    main()
