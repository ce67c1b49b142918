"""The package that failed, the packages around it, and the system that it ran on."""

from __future__ import annotations

import re
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import cache, cached_property
from itertools import takewhile
from typing import Any, NamedTuple

from gpuenv.diagnose.log.patterns import Hit
from gpuenv.model.build import FRAMEWORKS
from gpuenv.tables import settings

_KERNELS = ("windows", "macos", "linux")
_MOST_KEPT = 4
_INSTALLED = re.compile(r"(?:site|dist)-packages/(?:[^/\s]{1,120}\.egg/)?([a-z_]\w*)")
_BUILT = re.compile(r"(?:/pip-install-\w+/|(?:wheels? for|to build|install for) `?)([a-z][a-z\d-]*(?:_[a-z]+\b)?)")
_BINARY = re.compile(r"([a-z_]\w*)(?:\.(?:cp|abi3)[\w-]*)?\.(?:so|pyd)\W{1,4}(?:undefined|symbol)")
# A frame as Python, IPython or rich prints it, and the line after it.
_FRAME = re.compile(r'(?m)(?:"([^"]{1,400}[y>])\n?"\n?,|^(?:file )?([~/a-z]\S{1,400}\.py)(?::\d+,?)? in ).*\n?(?=(.*))')
_MISSING = re.compile(r"(?:module named|while importing|' from) '?(\w+)")
_OWN_KERNEL = re.compile(r"(?<![\w.])(_c|_ext|_backend|\w+_cuda)\.\w+\(")
_PINNING = re.compile(r"([a-z][\w-]*)[ =]+\d\S* (?:depends on|requires|has requirement) [\w-]+ ?\(?==")
_IMPORT = re.compile(r"\b(?:from|import) ([a-z_]\w*)")


def owners_table() -> dict[str, Any]:
    return settings("signatures/owners")


@dataclass(frozen=True)
class Owner:
    """A package, with what data/signatures/owners.toml says of it."""

    name: str
    framework: str = "torch"
    modules: Sequence[str] = ()
    marks: str = ""
    version: str = ""
    specs: Sequence[str] | None = None
    pip: str = ""
    windows_pip: str = ""
    windows: str = ""
    instead: str = ""
    older: str = ""
    without: str = ""
    loading: str = ""
    prebuilt: str = ""
    plain: bool = False
    leads: bool = False
    compile: bool = False
    from_git: bool = False
    name_is_taken: bool = False
    on_torch_index: bool = False
    listed: bool = True
    """False for a module that the table lacks, such as the user's own extension."""

    @property
    def own_name(self) -> str:
        """A regular expression for its name, as a package or as a module."""
        return self.name.replace("-", "[-_]")

    @property
    def signs(self) -> str:
        """A regular expression for its messages: its marks, or else its name at the start of a word."""
        return self.marks or f"(?<![a-z])(?:lib)?{self.own_name}"

    @property
    def pip_needs_checkout(self) -> bool:
        return self.from_git or self.name_is_taken

    @property
    def is_solved(self) -> bool:
        """Whether `gpuenv solve` can get a GPU build of it by its name."""
        return self.listed and not (self.instead or self.from_git)

    @property
    def is_extension(self) -> bool:
        """Whether it has compiled code of its own, and is not a framework."""
        return not self.plain and self.name not in FRAMEWORKS


@cache
def listed_owners() -> dict[str, Owner]:
    return {name: Owner(name, **entry) for name, entry in owners_table()["packages"].items()}


@cache
def _by_module() -> dict[str, Owner]:
    owners = listed_owners().values()
    return {module: owner for owner in owners for module in (owner.name.replace("-", "_"), *owner.modules)}


def owner_of_module(module: str) -> Owner | None:
    return _by_module().get(module.lower().partition(".")[0].replace("-", "_"))


def _marked(text: str) -> list[Owner]:
    """Return the packages whose words are in a text, with the frameworks last, since every extension names its own."""
    compiled = (owner for owner in listed_owners().values() if not owner.plain)
    found = (owner for owner in compiled if re.search(owner.signs, text))
    return sorted(found, key=lambda owner: owner.name in FRAMEWORKS)


def _compiled_import(code: str) -> str | None:
    """Return the compiled module that a line of source imports, if any."""
    names = re.findall(r"\b(?:from|import) \.*([\w.]+)", code)
    return next((name for name in names if re.search(owners_table()["compiled_module"], name)), None)


class Frame(NamedTuple):
    path: str
    code: str
    is_import: bool
    """Whether it is the top level of a module."""


def _with_slashes(text: str) -> str:
    """Return a text in lower case, with slashes in all paths, and without the escapes of JSON's quotes."""
    return re.sub(r"\\+", "/", text.lower().replace('\\"', '"'))


class Scene:
    """What the lines around one message, and failing those the rest of the log, say of where it was printed."""

    def __init__(self, hit: Hit, log: str) -> None:
        near = "\n".join([hit.before, hit.whole, hit.after])
        # Only by its capital does a Mac's /Users differ from a cluster's /users.
        home = "/home/" if "/users/" in near else "/users/"
        self._near, self._log = (text.replace("/users/", home) for text in (near.lower(), log))
        message, self._before = map(_with_slashes, (hit.whole, hit.before))
        # A terminal may have broken the message's line before the match.
        start = None if "error" in message else re.search(r"\w+error:\s.*(?:\n.*){0,2}\Z", self._before[-600:])
        self.message = (start[0].replace("\n", "") if start else "") + message

    @cached_property
    def frames(self) -> list[Frame]:
        """The frames that do more than pass a call on, innermost first."""
        found = _FRAME.finditer(self._before.rpartition("traceback (most recent call last)")[2])
        frames = [Frame((each[1] or each[2]).replace("\n", ""), each[3], "<module>" in each[0]) for each in found]
        return [frame for frame in reversed(frames) if not re.search(owners_table()["passing_on"], frame.path)]

    @cached_property
    def callers(self) -> list[str]:
        """The installed modules of the innermost frames, up to the first frame of the user's own code."""
        modules = (_INSTALLED.search(frame.path) for frame in self.frames)
        return [found[1] for found in takewhile(bool, modules) if found]

    @property
    def importer(self) -> str | None:
        """The innermost installed module that was being imported, if any."""
        modules = (module for frame in self.frames if frame.is_import for module in _INSTALLED.findall(frame.path))
        return next((module for module in modules if module != self.caller), None)

    @property
    def caller(self) -> str | None:
        return next(iter(self.callers), None)

    @cached_property
    def owner(self) -> Owner | None:
        """The package whose compiled code the message is about."""
        return next((owner for owner in self._suspects() if owner and not owner.plain), None)

    def _suspects(self) -> Iterator[Owner | None]:
        """Yield packages by the strength of the evidence: a file in the message, its words, and then the frames."""
        # Every extension includes its framework's headers.
        modules = _INSTALLED.findall(self.message.replace("-packages/torch/include", ""))
        yield from map(owner_of_module, modules)
        for binary in _BINARY.findall(self.message):
            if not binary.startswith("lib"):
                yield owner_of_module(binary)
                yield from (owner for owner in _marked(self.message) if owner.is_extension)
                framework = "tensorflow" if "tensorflow" in self.message else "torch"
                yield Owner((modules or [binary])[0], framework, listed=False)
        yield from map(owner_of_module, _MISSING.findall(self.message))
        marked = _marked(self.message)
        # In an installer's list of clashing pins, the last is the one that it could not add.
        yield from (owner for owner in reversed(self._pinning) if owner.is_extension and not self.frames)
        yield from (owner for owner in marked if owner.is_extension)
        yield from map(owner_of_module, _BUILT.findall(self._near))
        for path, code, _ in self.frames[:3]:
            yield from map(owner_of_module, _INSTALLED.findall(path) or path.split("/")[:-1])
            yield from map(owner_of_module, _IMPORT.findall(code)[:1])
            if path == self.frames[0].path and (call := _OWN_KERNEL.search(code)):
                yield owner_of_module(call[1]) or Owner(self.caller or call[1], listed=False)
        if self.frames and (module := _compiled_import(self.frames[0].code)) and "importerror" in self.message:
            yield owner_of_module(module) or Owner(self.caller or module, listed=False)
        yield from (owner for owner in _marked(self._near) if owner.is_extension and not self.frames)
        yield from marked
        yield from _marked(self._near)

    @cached_property
    def _pinning(self) -> list[Owner]:
        """The packages of which an installer says that they pin another."""
        return list(filter(None, map(owner_of_module, _PINNING.findall(self._near))))

    @cached_property
    def packages(self) -> list[Owner]:
        """The packages that a fix has to keep: the one that failed, and those that its traceback passes through."""
        modules = (module for frame in self.frames for module in _INSTALLED.findall(frame.path))
        others = map(owner_of_module, modules) if self.frames else self._pinning
        found = {owner.name: owner for owner in (self.owner, *others) if owner}
        return list(found.values())[:_MOST_KEPT] or _marked(self._log)[:1]

    @cached_property
    def framework(self) -> str | None:
        """The framework of those packages. It is empty if they need none, and None if the log names no package."""
        return next((each.framework for each in self.packages if each.framework), "") if self.packages else None

    def version_of(self, owner: Owner) -> str | None:
        """Return the release of a package that the log says is installed."""
        name = owner.own_name
        said = rf"(?<![\w.-])(?<!requires )(?<!install ){name}(?:==|-| {{1,40}}|: |(?:\.__| )version_*:? )v?"
        found = re.search(rf"(?:{said}|{owner.version or said})(\d+\.\d+\.\d+(?:\.post\d+)?)", self._log)
        return found[1] if found else None

    @cached_property
    def systems(self) -> set[str]:
        """The names under [systems] that apply. `windows` means native Windows."""
        patterns = owners_table()["systems"]
        found = {name for name, pattern in patterns.items() if re.search(pattern, f"{self._near}\n{self._log}")}
        # A log may mention another system's files, so the one with the most signs wins, and those nearby count first.
        signs = {
            name: [len(re.findall(patterns[name], text)) for text in (self._near, self._log)]
            for name in _KERNELS
            if name in found
        }
        kernel = "linux" if found & {"wsl", "jetson"} else max(signs, key=signs.__getitem__, default="linux")
        if kernel == "linux":
            return found - {"windows", "macos"}
        return {kernel} | found & {"docker"}

    @property
    def python(self) -> str | None:
        found = re.search(r"(?:[/\\]python|cpython-|\.cp)(3)\.?(\d{1,2})\b", self._near)
        return f"{found[1]}.{found[2]}" if found else None

    def shows(self, pattern: str) -> bool:
        """Return whether a regular expression matches near the message."""
        return any(re.search(pattern, text) for text in (self._near, self._near.replace("\n", "")))
