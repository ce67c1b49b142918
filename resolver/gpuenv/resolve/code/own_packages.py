"""The repository's own packages: which are installed, and what their builds ask of the solve."""

from __future__ import annotations

from collections.abc import Iterator, Mapping
from dataclasses import dataclass, replace
from pathlib import Path

from packaging.requirements import Requirement
from packaging.specifiers import SpecifierSet

from gpuenv.backends.index.http import Http
from gpuenv.backends.source_metadata import as_package_name
from gpuenv.lock.lock import Lock
from gpuenv.model.addition import Addition
from gpuenv.model.origin import Origin
from gpuenv.model.package import Editable
from gpuenv.model.request import altered, name_of
from gpuenv.model.versions import lower_bounds
from gpuenv.project.checkout import is_package, package_name
from gpuenv.project.code.modules import confirmed_package_of
from gpuenv.project.code.values import Code, Installable, Need
from gpuenv.project.installable import build_tools, can_be_installed, declares_build, shows_its_code
from gpuenv.project.interpret.draft import Draft
from gpuenv.project.interpret.locations import build_flag, is_extension
from gpuenv.project.project import Project
from gpuenv.project.remarks import Remark
from gpuenv.project.specs.parsing import is_framework_part
from gpuenv.resolve.context import Context
from gpuenv.rules.recipes import is_addon


@dataclass(frozen=True)
class OwnPackages:
    editables: tuple[Editable, ...]
    left_out: tuple[Remark, ...] = ()
    build_tools: tuple[Addition, ...] = ()
    """What these packages are built with. It is in the request only while that is solved."""

    @classmethod
    def declared(cls, draft: Draft, project: Project, context: Context) -> OwnPackages:
        """Choose the packages that the project's files ask for, and put into the draft what they are built with.

        An extension in another folder than the project's own stays an add-on.
        """
        addons = set(draft.request.folders.values()) - set(project.own_folders)
        chosen, required = dict[str, Editable](), dict[str, Path]()
        for folder in (*project.own_folders, *filter(can_be_installed, draft.folders)):
            if folder not in addons:
                name, is_addon_folder = _name(folder, draft), folder in draft.request.folders.values()
                has_kernels = is_addon_folder or is_extension(folder)
                must_build = declares_build(folder) and shows_its_code(folder)
                chosen.setdefault(name, Editable(name=name, folder=folder, kernels=has_kernels, must_build=must_build))
                if is_addon_folder or (has_kernels and must_build):
                    required.setdefault(name, folder)
        _take_out_of(draft, chosen, required)
        tools = tuple(_declared_tools(chosen, draft, context))
        wanted = dict.fromkeys(tool.requirement for tool in tools)
        draft.request = replace(draft.request, requirements=(*draft.request.requirements, *wanted))
        return cls(tuple(chosen.values()), tuple(map(_not_installed, project.empty_folders)), tools)

    def free_build_tools(self, draft: Draft) -> bool:
        """Let the build tools have any version, and return whether that changed the draft.

        Their versions are meant for a build in isolation, where they would not have to suit the project's pins.
        """
        before, tools = draft.request.requirements, [tool.requirement for tool in self.build_tools]
        freed = (altered(each, specifier=SpecifierSet()) if each in tools else each for each in before)
        draft.request = replace(draft.request, requirements=tuple(freed))
        return draft.request.requirements != before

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
        _take_out_of(draft, chosen, required)
        return cls(tuple(chosen.values()), tuple(left_out))

    def suiting(self, lock: Lock, project: Project) -> OwnPackages:
        """Return these with a remark on each extension that the lock cannot build. Only the project itself stays."""
        unbuilt = [each for each in self.editables if each.kernels and not lock.can_compile_kernels]
        reason = "nothing requires it, and the lock has no nvcc"
        return OwnPackages(
            tuple(each for each in self.editables if each not in unbuilt or each.folder in project.own_folders),
            (*self.left_out, *(_not_built(each.folder, reason) for each in unbuilt)),
            self.build_tools,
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
        solved = {name_of(each): each for each in lock.request.requirements}
        tools = {t.name: replace(t, requirement=solved[t.name]) for t in self.build_tools if t.name in solved}
        asked = tuple(each for each in lock.request.requirements if name_of(each) not in tools)
        # A part without a GPU has the rest of such a package.
        reasons = lock.platforms[0].left_out.items()
        left_out = {f"the CUDA extension of {name}" if name in names else name: why for name, why in reasons}
        return replace(lock, request=replace(lock.request, requirements=asked)).with_changes(
            left_out=left_out,
            editables=self.editables,
            packages=(*lock.managed_by("conda"), *packages),
            additions=(*lock.additions, *tools.values()),
        )


def _take_out_of(draft: Draft, chosen: Mapping[str, Editable], required: dict[str, Path]) -> None:
    """Make the draft ask for no other copy of these packages, and for an nvcc to build those that are `required`."""
    installed = {each.folder for each in chosen.values()}
    flags = set(map(build_flag, installed))
    draft.left_out[:] = [remark for remark in draft.left_out if remark.flag not in flags]
    outside = {name: folder for name, folder in draft.request.folders.items() if folder not in installed}
    draft.request = replace(draft.request.without_names(chosen), folders=outside | required)


def _declared_tools(chosen: Mapping[str, Editable], draft: Draft, context: Context) -> Iterator[Addition]:
    """Yield what the packages are built with, unless the project's own lines have that."""
    for each in chosen.values():
        origin = Origin(each.folder / ("pyproject.toml" if declares_build(each.folder) else "setup.py"))
        for tool in filter(None, map(_as_installed, build_tools(each.folder))):
            name = name_of(tool)
            if name in chosen or not _is_missing(name, draft):
                continue
            if draft.request.indexes or draft.request.links or context.histories.of(name):
                draft.origins.setdefault(name, origin)
                yield Addition(tool, f"{each.name} is built with it")
            else:
                draft.left_out.append(Remark(name, f"{each.name} is built with it, but PyPI lacks it", origin))


def _as_installed(tool: Requirement) -> Requirement | None:
    """Return what a build requirement asks of the environment, in which the build runs."""
    name = name_of(tool).replace("oldest-supported-numpy", "numpy")
    if name in ("pip", "wheel", "ninja") or tool.url:
        return None
    # Other packages use these two as well, and a pin of NumPy only serves wheels that are published.
    versions = {"numpy": SpecifierSet(), "setuptools": lower_bounds(tool.specifier)}.get(name, tool.specifier)
    return altered(tool, name=name, specifier=versions)


def _is_missing(name: str, draft: Draft) -> bool:
    return not (name in draft.request.names() or is_framework_part(name) or is_addon(name))


def _name(folder: Path, draft: Draft) -> str:
    named = (name for name, its in draft.given.folders.items() if its == folder)
    return next(named, None) or as_package_name(package_name(folder) or folder.name)


def _not_built(folder: Path, reason: str) -> Remark:
    return Remark("its CUDA extension", reason, Origin(folder / "setup.py"), build_flag(folder))


def _not_installed(folder: Path) -> Remark:
    module = (package_name(folder) or "").replace("-", "_")
    return Remark("the project itself", f"it has no package {module} to install", Origin(folder / "pyproject.toml"))


def _add_build_tools(installable: Installable, draft: Draft, http: Http) -> None:
    """Ask for what a package is built with. It is built in the environment, so the other lines decide the versions."""
    for tool in _build_tools(installable, http):
        name = name_of(tool)
        if _is_missing(name, draft):
            draft.request = replace(draft.request, requirements=(*draft.request.requirements, tool))
            draft.origins.setdefault(name, Origin(installable.folder))


def _build_tools(installable: Installable, http: Http) -> Iterator[Requirement]:
    for tool in filter(None, map(_as_installed, build_tools(installable.folder))):
        yield altered(tool, specifier=SpecifierSet())
    packages = (confirmed_package_of(module, http) for module in installable.build_imports)
    yield from map(Requirement, filter(None, packages))
