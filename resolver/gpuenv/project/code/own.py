"""Which file of a repository an import leads to, if it leads to any."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Iterable, Mapping

from gpuenv.project.code.modules import is_known, is_standard
from gpuenv.project.code.python_file import PythonFile, Statement
from gpuenv.project.code.tree import Parts, Tree

_USUAL_ROOTS: tuple[Parts, ...] = ((), ("src",), ("python",))


class OwnModules:
    """The repository's modules. Each is known by its path without a suffix, and a package by its folder."""

    def __init__(self, tree: Tree, files: Mapping[Parts, PythonFile]) -> None:
        self._files = files
        self._sources = {_module_of(parts): parts for parts in tree.python}
        self._regular = {*self._sources, *map(_module_of, tree.other_modules)}
        """All but the folders without an `__init__.py`."""
        self._all = {module[:length] for module in self._regular for length in range(1, len(module) + 1)}
        self._holders: dict[str, list[Parts]] = defaultdict(list)
        """The folders that hold a module of each name."""
        for module in sorted(self._all):
            self._holders[module[-1]].append(module[:-1])
        self._compiled = {name.partition(".")[0] for file in files.values() for name in file.extensions}
        self._roots = {(*project, *usual) for project in ((), *tree.projects) for usual in _USUAL_ROOTS}
        for name, *outer in {tuple(reversed(path)) for file in files.values() for path in file.search_paths if path}:
            ending = tuple(reversed(outer))
            holders = self._holders.get(name, ())
            self._roots |= {(*holder, name) for holder in holders if holder[len(holder) - len(ending) :] == ending}
        self._in_roots = {module[-1]: module[:-1] for module in sorted(self._all)[::-1] if module[:-1] in self._roots}

    def folder_for(self, statement: Statement, importer: Parts) -> Parts | None:
        """Return the folder in which an import finds its module, or None if it is not the repository's own."""
        if statement.level:
            return importer[: -statement.level]
        top, *rest = statement.module.split(".")
        if top not in self._holders:
            return () if top in self._compiled else None
        # Python finds a script's neighbours, and people start scripts from any of the folders above.
        above = [importer[:length] for length in reversed(range(len(importer)))]
        above = [each for each in above if (*each, top) in self._all and (*each, top + ".py") != importer]
        rooted = [self._in_roots[top]] if top in self._in_roots else []
        if not (is_known(top) or is_standard(top)):
            return next(iter([*above, *rooted, *self._holders[top]]))
        # A well-known package has that name too, so it takes more to show that the repository's own is meant.
        for folder in (*above, *rooted):
            if self._has_any((*folder, top), rest[:1] or statement.names) and self._is_searched(folder, importer):
                return folder
            if (*folder, top) in self._regular and self._is_searched(folder, importer) and not rest:
                return folder
        for folder in rooted:
            if (*folder, top, "__init__.py") in self._files:
                return folder
        return None

    def _has_any(self, package: Parts, names: Iterable[str]) -> bool:
        return any((*package, name) in self._all for name in names)

    def _is_searched(self, folder: Parts, importer: Parts) -> bool:
        """Return whether a folder is on sys.path when a file in or below it runs."""
        file = self._files[importer]
        if folder in self._roots or (file.is_script and folder == importer[:-1]):
            return True
        is_package = any((*folder[:length], "__init__.py") in self._files for length in range(1, len(folder) + 1))
        return not is_package and not (folder == importer[:-1] and any(each.level for each in file.imports))

    def files_run_by(self, statement: Statement, folder: Parts) -> list[Parts]:
        """Return the files that an import of one of the repository's modules runs, with its packages' own."""
        module = (*folder, *filter(None, statement.module.split(".")))
        run = [module[:length] for length in range(len(folder) + 1, len(module) + 1)]
        run += [(*module, name) for name in statement.names]
        return [self._sources[each] for each in run if each in self._sources]


def _module_of(file: Parts) -> Parts:
    name = file[-1].partition(".")[0] + "_pb2" * file[-1].endswith(".proto")
    return file[:-1] if name == "__init__" else (*file[:-1], name)
