"""Which of a package's libraries must hold code for a GPU. verify, install and doctor all ask here.

Every library with GPU code counts, except:

- one that data/libraries.toml calls optional;
- one for another CUDA or torch, in a package that has a library for each;
- one that is meant for other cards, provided that another library serves this card. It is named after an
  architecture, or holds code for single chips only, or for newer cards only. A package's main library never is.

A library is named by its path below site-packages. A GPU is given as one of the probe's `targets`.
"""

import re
from collections import Counter
from fnmatch import fnmatchcase
from itertools import islice
from typing import Any, Collection, Dict, FrozenSet, Iterable, List, Mapping, Tuple

from ..compilers import release_numbers
from ..fatbin import fatbins
from ..layout import kernel_libraries
from . import driver

Code = FrozenSet[str]

LEADING = 50
"""How many of a library's fat binaries are read to tell what it was compiled for."""
_RELEASE = re.compile(r"(?<![a-z])(torch|cuda|cu|tf|core)[-_]?(\d+)")
_ARCHITECTURE = re.compile(r"(?<![a-z])sm_?\d\d|(?<![a-z\d])\d{2,3}_C\.")
_MAIN_LIBRARY = re.compile(r"[^/]+/_C(_stable)?\.[^/]*")


def number(name: str) -> int:
    return int(name.split("_")[1].rstrip("af"))


def listed(names: Collection[str]) -> str:
    return " ".join(sorted(names, key=lambda name: (name.startswith("compute"), number(name), name))) or "no GPU code"


def missing_from(code: Collection[str], settings: Dict[str, Any]) -> str:
    """Return the GPUs that cannot run a framework's code, in words. Its PTX counts only if the lock allows that."""
    kinds = ["runs", "compiles"] if settings["allow_ptx_jit"] else ["runs"]
    return ", ".join(
        t["gpu"] for t in settings["targets"] if not any(name in code for kind in kinds for name in t[kind])
    )


def _oldest(code: Code) -> int:
    return min(map(number, code))


def own_code(found: Iterable[Code]) -> Code:
    """Return what a library's own kernels were compiled for, given the code of each of its fat binaries.

    Old builds link cuDNN and cuBLAS statically, and new ones hold a few kernels for single chips, so the
    union says too much. The linker places a library's own objects before those of the archives it links.
    """
    commonest = Counter(islice(found, LEADING)).most_common(1)
    return commonest[0][0] if commonest else frozenset()


def framework_code(framework: str, site_packages: str) -> Code:
    """Return the GPU code of an installed framework.

    Only torch links in kernels for other GPUs. In TensorFlow's library, the first fat binaries are not typical.
    """
    summary = own_code if framework == "torch" else lambda found: frozenset().union(*found)
    found = (summary(fatbins(path)) for path in kernel_libraries(framework, site_packages))
    return next(filter(None, found), frozenset())


def library_code(found: Iterable[Code]) -> Code:
    """Return the GPU code that a package's library offers, given that of each of its fat binaries.

    Most of a library's files may be kernels for newer cards, as in vLLM, so its files for the oldest card count too.
    Whatever follows the last of its commonest kind was linked in from elsewhere.
    """
    leading = list(islice(found, LEADING))
    commonest = own_code(leading)
    if not commonest:
        return commonest
    own = leading[: len(leading) - leading[::-1].index(commonest)]
    return commonest | min([commonest, *own], key=_oldest)


def names_a_release(library: str) -> bool:
    """Return whether a library's path names a CUDA or framework release, as `libbitsandbytes_cuda124.so` does."""
    return bool(_RELEASE.search(library))


def _distance(library: str, cuda: str, torch: str) -> List[Tuple[bool, bool, int]]:
    """Return how far the releases in a library's path are from those installed. Older counts as nearer."""
    distances = []
    for kind, digits in _RELEASE.findall(library):
        major, minor = [*{"cu": cuda, "cuda": cuda, "torch": torch}.get(kind, "").split("."), ""][:2]
        if major.isdigit() and minor.isdigit():
            named = int(digits[len(major) :] or minor)
            distances.append((not digits.startswith(major), named > int(minor), abs(named - int(minor))))
    return distances


def nearest_libraries(libraries: Iterable[str], cuda: str, torch: str = "") -> List[str]:
    """Return the libraries, but where there is one for each CUDA or torch, only the nearest."""
    groups: Dict[str, List[str]] = {}
    for name in sorted(libraries):
        groups.setdefault(_RELEASE.sub(r"\1", name), []).append(name)
    return [min(names, key=lambda name: _distance(name, cuda, torch)) for names in groups.values()]


def libraries_in_use(libraries: Mapping[str, Code], cuda: str, torch: str = "") -> Dict[str, Code]:
    """Return the libraries with GPU code that are loaded beside a CUDA and a torch."""
    with_code = (name for name, code in libraries.items() if code)
    return {name: libraries[name] for name in nearest_libraries(with_code, cuda, torch)}


def is_optional(library: str, patterns: Iterable[str]) -> bool:
    return any(fnmatchcase(library, pattern) for pattern in patterns)


def serves(code: Code, target: Mapping[str, Any]) -> bool:
    """Return whether there is machine code or PTX for the GPU."""
    return not code.isdisjoint([*target["runs"], *target["compiles"]])


def unused_libraries(libraries: Mapping[str, Code], target: Mapping[str, Any]) -> List[str]:
    """Return the libraries that a package which works on a GPU has to do without there."""
    return [name for name, code in libraries.items() if not serves(code, target)]


def why_not_run(code: Code, target: Mapping[str, Any], cuda: str) -> str:
    """Return why a GPU cannot run a library that this CUDA compiled, as words to follow its name, or nothing."""
    if not serves(code, target):
        return f"has no code for the {target['gpu']}: it holds {listed(code)}"
    newest = code.isdisjoint(target["runs"]) and (target["newest_ptx"] or driver.newest_cuda())
    if newest and release_numbers(newest) < release_numbers(cuda):
        return (
            f"has only PTX for the {target['gpu']}, and the driver compiles that of CUDA {newest} at most, not {cuda}"
        )
    return ""


def _is_for_other_cards(library: str, code: Code, target: Mapping[str, Any]) -> bool:
    return not _MAIN_LIBRARY.fullmatch(library) and (
        bool(_ARCHITECTURE.search(library))
        or all(name.endswith(("a", "f")) for name in code)
        or _oldest(code) > max(map(number, target["runs"]))
    )


def needed_libraries(
    libraries: Mapping[str, Code],
    target: Mapping[str, Any],
    optional: Collection[str],
    imported: Collection[str] = (),
) -> List[str]:
    """Return the libraries in use that the package cannot work without on a GPU.

    `optional` are the patterns of data/libraries.toml. `imported` are modules that the package is known to need.
    """
    counted = {name: code for name, code in libraries.items() if not is_optional(name, optional)}
    if not any(serves(code, target) for code in counted.values()):
        return list(counted)
    return [
        name
        for name, code in counted.items()
        if serves(code, target)
        or name.split(".")[0].replace("/", ".") in imported
        or not _is_for_other_cards(name, code, target)
    ]
