"""Importing every package of an environment, in as few processes as will give a true answer."""

from __future__ import annotations

from collections.abc import Collection, Iterator, Sequence
from dataclasses import dataclass

from gpuenv.diagnose.environment.context import Context
from gpuenv.diagnose.environment.imports.modules import Module, modules_of
from gpuenv.install.installed.packages import InstalledPackage


@dataclass(frozen=True)
class Imported:
    """What came of one import."""

    module: Module
    file: str = ""
    """Where Python found the module. Empty if the import itself failed, and not just one of its lazy names."""
    errors: Sequence[str] = ()
    """The outermost error first."""
    through: Sequence[str] = ()
    """The files that were running when it failed, the innermost last."""
    is_fatal: bool = False
    """Whether it crashed or hung Python."""
    output: str = ""
    """What it printed, if it had a process to itself. NumPy gives its reasons there, and not in the error."""


class Importer:
    def __init__(self, context: Context, timeout: float) -> None:
        self._context, self._timeout = context, timeout

    def _run(self, first: Sequence[str], modules: Sequence[Module]) -> list[Imported]:
        """Return the outcomes up to the first import that ends the process. `first` are imported before all."""
        plan = [*((name, False) for name in first), *((module.name, module.is_main) for module in modules)]
        result, found = self._context.probes.import_modules(plan, self._timeout), list[Imported]()
        for module in modules:
            if (outcome := result.facts.get(f"import {module.name}")) is None:
                return [*found, Imported(module, errors=result.fatal_errors, is_fatal=True)]
            found.append(Imported(module, **outcome, output="" if modules[1:] else result.output))
        return found

    def together(self, packages: Collection[InstalledPackage], first: Sequence[str] = ()) -> Iterator[Imported]:
        """Import packages in one process, each after those that it needs. Whatever needs one that is fatal is left."""
        below = {package: self._context.dependencies.below(package.name) for package in packages}
        in_order = sorted(packages, key=lambda package: (len(below[package]), package.name))
        path = [str(folder.resolve()) for folder in self._context.path]
        waiting = [module for package in in_order for module in modules_of(package, path)]
        while waiting:
            found = self._run(first, waiting)
            waiting = waiting[len(found) :]
            # Two sound packages may not bear each other, which says nothing of either.
            last = self.alone(found[-1].module, first) if found[-1].is_fatal and found[1:] else found[-1]
            yield from (*found[:-1], last)
            waiting = [
                each for each in waiting if not (last.is_fatal and last.module.package.name in below[each.package])
            ]

    def alone(self, module: Module, first: Sequence[str] = ()) -> Imported:
        """Import a module in a new process, where no earlier failure can have spoilt anything."""
        return self._run(first, [module])[0]
