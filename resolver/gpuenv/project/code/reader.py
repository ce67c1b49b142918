"""Reading all of a repository's code."""

from __future__ import annotations

import re
from collections import defaultdict
from collections.abc import Collection, Iterable, Iterator, Mapping
from pathlib import Path

from gpuenv.errors import InputError
from gpuenv.files import read_text
from gpuenv.model.origin import Origin
from gpuenv.project.code.c_file import read_c
from gpuenv.project.code.modules import is_standard, package_of
from gpuenv.project.code.own import OwnModules
from gpuenv.project.code.python_file import PythonFile, Statement, read_python
from gpuenv.project.code.tree import Parts, Tree
from gpuenv.project.code.values import Code, Import, Installable, Need, Program, Use
from gpuenv.project.code.versioned import releases_with
from gpuenv.tables import settings

Edges = dict[Parts, list[tuple[Parts, Need]]]
"""The repository's files that each file imports, and how much it needs each."""


def read_code(folder: Path, declaring: Collection[Path] = ()) -> Code:
    """Read a repository's code without running any. Raises InputError if there is more than the limits allow.

    `declaring` are the files from which the project's requirements were taken.
    """
    tree = Tree.of(folder)
    files = {parts: _read(folder.joinpath(*parts)) for parts in sorted(tree.python, key=lambda p: (len(p), p))}
    own = OwnModules(tree, files)
    edges: Edges = defaultdict(list)
    foreign: dict[Parts, list[Statement]] = defaultdict(list)
    for parts, file in files.items():
        for statement in file.imports:
            if (found_in := own.folder_for(statement, parts)) is None:
                foreign[parts].append(statement)
            else:
                edges[parts] += ((target, statement.need) for target in own.files_run_by(statement, found_in))
    side_projects = _side_projects(tree, declaring)
    by_path = {parts: _need_by_path(parts, side_projects) for parts in (*files, *tree.c)}
    by_path |= {parts: Need.OPTIONAL for parts, statements in foreign.items() if _runs_elsewhere(statements)}
    needs = by_path | _needs_of_files(files, edges, by_path)
    programs: dict[str, Program] = {}
    for parts in filter(needs.get, files):
        for name, line in files[parts].programs:
            programs.setdefault(name, Program(name, Origin(folder.joinpath(*parts), line)))
    return Code(
        imports=_imports(folder, foreign, needs),
        programs=tuple(programs.values()),
        uses=(*_uses(tree, files, foreign, needs), *_asserted_versions(folder, files, needs)),
        installables=tuple(
            Installable(
                folder.joinpath(*parts),
                need,
                is_ordinary=bool(_need_by_path((*parts, "__init__.py"), side_projects)),
                build_imports=tuple(each.module for each in foreign.get((*parts, "setup.py"), ()) if each.need),
            )
            for parts, need in _needs_of_projects(tree, files, edges, needs).items()
        ),
        files=tree.count,
        unparsed=tuple(folder.joinpath(*parts) for parts, file in files.items() if not file.is_parsed),
    )


def _text(path: Path) -> str | None:
    try:
        return read_text(path, "source file")
    except InputError:
        return None


def _read(path: Path) -> PythonFile:
    text = _text(path)
    return PythonFile(is_parsed=False) if text is None else read_python(text)


def _side_projects(tree: Tree, declaring: Collection[Path]) -> set[Parts]:
    """Return the subfolders that have requirements of their own, none of which are part of this environment."""
    read = {path.resolve().parent for path in declaring}
    packages = {parts[:-1] for parts in tree.python if parts[-1] == "__init__.py"}
    folders = {parts[:-1] for parts in tree.requirement_files} - {(), ("src",), *packages}
    return {folder for folder in folders if read and tree.root.joinpath(*folder).resolve() not in read}


def _need_by_path(parts: Parts, side_projects: set[Parts]) -> Need:
    """Return how much a file is needed if no other imports it."""
    path, patterns = "/".join(parts).lower(), settings("modules")["files"]
    if re.search(patterns["optional"], path) or any(parts[:end] in side_projects for end in range(len(parts))):
        return Need.OPTIONAL
    return Need.DEFERRED if re.search(patterns["deferred"], path) else Need.REQUIRED


def _runs_elsewhere(statements: Iterable[Statement]) -> bool:
    """Return whether a file's imports show that it is for a hosted service or another kind of processor."""
    required = (each.module for one in statements if one.need == Need.REQUIRED for each in _out_of_namespace(one))
    starts = tuple(f"{module}." for module in settings("modules")["elsewhere"])
    return any(f"{module}.".startswith(starts) for module in required)


def _needs_of_files(
    files: Mapping[Parts, PythonFile], edges: Edges, by_path: Mapping[Parts, Need]
) -> dict[Parts, Need]:
    """Return how much each file is needed: as its path says, but no more than the files that import it need it."""
    # That a test imports a file does not show that nothing else starts there.
    imported = {to for parts, its in edges.items() for to, _ in its if to != parts and by_path[parts] >= by_path[to]}
    needs: dict[Parts, Need] = {}

    def spread(start: Parts) -> None:
        pending = [(start, by_path[start])]
        while pending:
            parts, need = pending.pop()
            if need > needs.get(parts, -1):
                needs[parts] = need
                pending += ((target, min(need, its)) for target, its in edges.get(parts, ()))

    for parts, file in files.items():
        # A library is entered through its outermost package.
        is_outermost = parts[-1] == "__init__.py" and (*parts[:-2], "__init__.py") not in files
        if parts not in imported or file.is_script or is_outermost:
            spread(parts)
    # What is left are the files that only import each other.
    for parts in files:
        if parts not in needs:
            spread(parts)
    return needs


def _needs_of_projects(
    tree: Tree, files: Mapping[Parts, PythonFile], edges: Edges, needs: Mapping[Parts, Need]
) -> dict[Parts, Need | None]:
    """Return, for each folder that can be installed, how much other code needs its files or what it compiles."""
    found: dict[Parts, Need | None] = dict.fromkeys(tree.projects)
    scripts = [script for project in found if (script := (*project, "setup.py")) in files]
    built_by = {name.partition(".")[0]: script for script in scripts for name in files[script].extensions}
    for importer, file in files.items():
        tops = ((each.module.partition(".")[0], each.need) for each in file.imports if not each.level)
        for target, need in (
            *edges.get(importer, ()),
            *((built_by[top], need) for top, need in tops if top in built_by),
        ):
            for project in (target[:end] for end in range(len(target)) if target[:end] in found):
                if importer[: len(project)] != project:
                    found[project] = max(found[project] or Need.OPTIONAL, min(need, needs[importer]))
    return found


def _imports(folder: Path, foreign: Mapping[Parts, list[Statement]], needs: Mapping[Parts, Need]) -> tuple[Import, ...]:
    strongest: dict[str, tuple[Need, Origin, dict[str, None]]] = {}
    for parts, statements in foreign.items():
        for module, names, _, line, its_need in (each for one in statements for each in _out_of_namespace(one)):
            need = min(needs[parts], its_need)
            if is_standard(module):
                continue
            if module not in strongest or need > strongest[module][0]:
                strongest[module] = need, Origin(folder.joinpath(*parts), line), {}
            if need == strongest[module][0]:
                strongest[module][2].update(dict.fromkeys(names))
    return tuple(Import(module, tuple(names), origin, need) for module, (need, origin, names) in strongest.items())


def _out_of_namespace(statement: Statement) -> list[Statement]:
    """Return `from google import protobuf` as `import google.protobuf`, since no package has a namespace alone."""
    if statement.module not in settings("modules")["namespaces"]:
        return [statement]
    return [statement._replace(module=f"{statement.module}.{name}", names=()) for name in statement.names]


def _uses(
    tree: Tree, files: Mapping[Parts, PythonFile], foreign: Mapping[Parts, list[Statement]], needs: Mapping[Parts, Need]
) -> tuple[Use, ...]:
    found: list[tuple[Parts, int, str, Need]] = []
    defined = {name for file in files.values() for name in file.defined}
    for parts in filter(needs.get, files):
        modules = {statement.module.partition(".")[0] for statement in foreign.get(parts, ())}
        found += ((parts, *use) for use in sorted(set(files[parts].uses)) if use[1].partition(".")[0] in modules)
    for parts in filter(needs.get, tree.c):
        uses, its_own = read_c(_text(tree.root.joinpath(*parts)) or "")
        found += ((parts, line, name, Need.REQUIRED) for name, line in dict.fromkeys(uses))
        defined.update(its_own)
    return tuple(
        Use(name, *releases_with(name), Origin(tree.root.joinpath(*parts), line), min(need, needs[parts]))
        for parts, line, name, need in found
        if name not in defined
    )


def _asserted_versions(folder: Path, files: Mapping[Parts, PythonFile], needs: Mapping[Parts, Need]) -> Iterator[Use]:
    """Yield a use for each release that the code insists on."""
    for parts in filter(needs.get, files):
        for line, module, version in files[parts].asserted:
            if package := package_of(module):
                origin = Origin(folder.joinpath(*parts), line)
                yield Use(f"{module}.__version__", package, f"=={version}", origin, needs[parts])
