"""The repository's own packages: which are installed, and what their builds ask of the solve."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import dataclass, replace
from pathlib import Path

from packaging.requirements import Requirement

from gpuenv.backends.index.http import Http
from gpuenv.backends.source_metadata import as_package_name, build_requirements
from gpuenv.lock.lock import Lock
from gpuenv.model.origin import Origin
from gpuenv.model.package import Editable
from gpuenv.model.request import name_of
from gpuenv.project.checkout import is_package, package_name
from gpuenv.project.code.modules import confirmed_package_of
from gpuenv.project.code.values import Code, Installable, Need
from gpuenv.project.interpret.draft import Draft
from gpuenv.project.interpret.locations import build_flag, is_extension
from gpuenv.project.remarks import Remark
from gpuenv.project.specs.parsing import is_framework_part
from gpuenv.rules.recipes import is_addon


@dataclass(frozen=True)
class OwnPackages:
    editables: tuple[Editable, ...]
    left_out: tuple[Remark, ...]

    @classmethod
    def joining(cls, draft: Draft, code: Code, repository: Path, http: Http) -> OwnPackages:
        """Choose the packages to install, and put into the draft what they need.

        An extension that the code can do without asks for no nvcc, so that it does not move the framework.
        """
        root, chosen, left_out = repository.resolve(), dict[str, Editable](), list[Remark]()
        required = dict(draft.given.folders)
        for each in (each for each in code.installables if is_package(each.folder)):
            folder, has_kernels = each.folder.resolve(), is_extension(each.folder)
            line, is_named = draft.folders.get(folder), folder in draft.given.folders.values()
            is_asked_for = folder == root or is_named or bool(line and line.is_firm)
            if not (is_asked_for or line or each.need is not None or (has_kernels and each.is_ordinary)):
                left_out += [_not_built(folder, "no other code of the repository imports it")] * has_kernels
                continue
            name = _name(folder, draft)
            chosen.setdefault(name, Editable(name=name, folder=folder, kernels=has_kernels))
            if has_kernels and (is_asked_for or each.need == Need.REQUIRED):
                required.setdefault(name, folder)
            _add_build_tools(each, draft, http)
        if root not in (each.folder for each in chosen.values()) and code.files:
            # Its scripts often expect PYTHONPATH=. to be set.
            chosen.setdefault(
                name := f"{as_package_name(root.name)}-checkout", Editable(name=name, folder=root, builds=False)
            )
        installed = {each.folder for each in chosen.values()}
        lines = {(line.text, line.origin) for folder, line in draft.folders.items() if folder in installed}
        draft.left_out[:] = [remark for remark in draft.left_out if (remark.text, remark.origin) not in lines]
        outside = {name: folder for name, folder in draft.request.folders.items() if folder not in installed}
        draft.request = replace(draft.request.without_names(chosen), folders=outside | required)
        return cls(tuple(chosen.values()), tuple(left_out))

    def suiting(self, lock: Lock) -> OwnPackages:
        """Return these without the extensions that nothing requires and that the lock cannot build."""
        can_build = lock.build_of("torch") and (lock.nvcc or lock.machine_nvcc)
        dropped = [each for each in self.editables if each.kernels and not can_build]
        reason = "the code can do without it, and the lock has no nvcc"
        return OwnPackages(
            tuple(each for each in self.editables if each not in dropped),
            (*self.left_out, *(_not_built(each.folder, reason) for each in dropped)),
        )

    def put_into(self, lock: Lock) -> Lock:
        """Return the lock with these packages, and without any release of theirs that another package has brought."""
        names = {each.name for each in self.editables}
        packages = (
            replace(
                package, dependencies={name: its for name, its in package.dependencies.items() if name not in names}
            )
            for package in lock.managed_by("pip")
            if package.name not in names
        )
        return lock.with_changes(editables=self.editables, packages=(*lock.managed_by("conda"), *packages))


def _name(folder: Path, draft: Draft) -> str:
    named = (name for name, its in draft.given.folders.items() if its == folder)
    return next(named, None) or as_package_name(package_name(folder) or folder.name)


def _not_built(folder: Path, reason: str) -> Remark:
    return Remark("its CUDA extension", reason, Origin(folder / "setup.py"), build_flag(folder))


def _add_build_tools(installable: Installable, draft: Draft, http: Http) -> None:
    """Ask for what a package is built with. It is built in the environment, so the other lines decide the versions."""
    for tool in _build_tools(installable, http):
        name = name_of(tool)
        if not (name in draft.request.names() or is_framework_part(name) or is_addon(name)):
            draft.request = replace(draft.request, requirements=(*draft.request.requirements, tool))
            draft.origins.setdefault(name, Origin(installable.folder))


def _build_tools(installable: Installable, http: Http) -> Iterator[Requirement]:
    for declared in build_requirements(installable.folder):
        name = name_of(declared).replace("oldest-supported-numpy", "numpy")
        if name not in ("pip", "wheel", "ninja") and not declared.url:
            yield Requirement(name + (f"; {declared.marker}" if declared.marker else ""))
    packages = (confirmed_package_of(module, http) for module in installable.build_imports)
    yield from map(Requirement, filter(None, packages))
