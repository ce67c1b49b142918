"""Whether a failed import is a fault of the environment, and which package is to blame."""

from __future__ import annotations

import re
from collections.abc import Iterator
from functools import cached_property
from pathlib import Path

from packaging.requirements import Requirement
from packaging.utils import canonicalize_name

from gpuenv.binaries.loading import Fault, loader_error
from gpuenv.diagnose.environment.checks.extensions import built_for_another
from gpuenv.diagnose.environment.checks.libraries import Libraries, linked_sonames, loader_evidence
from gpuenv.diagnose.environment.checks.load_errors import import_failed, loader_finding
from gpuenv.diagnose.environment.checks.outside_copies import outside_copy
from gpuenv.diagnose.environment.context import Context
from gpuenv.diagnose.environment.finding import DoctorFinding, libraries_in
from gpuenv.diagnose.environment.imports.running import Imported
from gpuenv.diagnose.environment.library_families import family_of, framework_family
from gpuenv.diagnose.environment.loader_variables import library_path
from gpuenv.diagnose.environment.probes import without_file
from gpuenv.diagnose.environment.way_out.remedies import Mismatch, Remedies
from gpuenv.install.installed.packages import InstalledPackage
from gpuenv.model.build import FRAMEWORKS
from gpuenv.model.request import CONDA_PREFIX, name_of
from gpuenv.project.code.modules import packages_with
from gpuenv.tables import settings

_NO_MODULE = re.compile(r"No module named '([\w.]+)'")
_LACKS_A_NAME = re.compile(
    r"(?:cannot import name .+? from|module(?= '[\w.]+' has no attribute)|No module named) '([\w.]+)"
)


class FailedImport:
    """One failure, with the packages that had a part in it."""

    def __init__(self, context: Context, imported: Imported) -> None:
        self._context, self.imported = context, imported
        self.package, self._text = imported.module.package, "\n".join(imported.errors)
        self._loader = loader_error(self._text)
        files = [
            *imported.through,
            *([str(Path(self._loader.file).resolve())] if self._loader and self._loader.file else []),
        ]
        owners = (owner for file in files for owner in context.owners.get(file, ()) if not owner.is_conda)
        self.chain = [self.package, *owners]
        """The packages that the import went through, the one that raised the error last."""
        lacking = _LACKS_A_NAME.search(self._text)
        self.provider = self._package_with(lacking[1]) if lacking else None
        """The installed package in which a name was looked for in vain."""
        self._user = next((each for each in reversed(self.chain) if each != self.provider), self.package)

    def _package_with(self, module: str) -> InstalledPackage | None:
        parts = module.split(".")
        stems = ("/".join(parts[:count]) for count in range(len(parts), 0, -1))
        files = (
            f"{site.resolve()}/{stem}{end}"
            for stem in stems
            for site in self._context.path
            for end in ("/__init__.py", ".py")
        )
        return next(
            (owner for file in files for owner in self._context.owners.get(file, ()) if not owner.is_conda), None
        )

    @property
    def names(self) -> set[str]:
        """The names of the packages that may be to blame."""
        return {package.name for package in (*self.chain, self.provider) if package}

    @property
    def is_about_machine(self) -> bool:
        """Whether the package wants a driver, a display or settings, which no installation gives it."""
        patterns = [*settings("import-fixes")["machine"].values(), *settings("doctor")["import_errors"]["no_fault"]]
        words = without_file(self._text)
        return "undefined symbol" not in words and any(re.search(pattern, words) for pattern in patterns)

    @property
    def _is_essential(self) -> bool:
        return self.imported.module.is_main and not self.imported.file

    @property
    def _is_wanted(self) -> bool:
        """Whether the user will import it. A package that only came with another may be an unused plug-in."""
        return self._is_essential and (self.package.name in self._context.asked_for or self.package.name in FRAMEWORKS)

    @cached_property
    def _missing_module(self) -> str | None:
        missing = _NO_MODULE.search(self._text)
        return missing[1] if missing and not self.provider else None

    def _is_optional(self) -> bool:
        """Return whether the import left the packages that it needs, for one that it only works with."""
        needed = self._context.dependencies.below(self.package.name)
        if self._missing_module:
            return not self._is_wanted or bool(
                self._may_supply(self._missing_module) & self._context.dependencies.optional(self._user.name)
            )
        return not self._is_wanted and not self.names <= needed

    @staticmethod
    def _may_supply(module: str) -> set[str]:
        return {*packages_with(module), canonicalize_name(module.partition(".")[0])}

    def _unmet_requirement(self, *, on_suspicion: bool = False) -> Iterator[DoctorFinding]:
        """Yield a finding for each requirement on the import's way that is not met, and that the error bears out.

        `on_suspicion` is for an error that points nowhere. Any of the package that raised it then counts.
        """
        context = self._context
        suspects = self.names | (self._may_supply(self._missing_module) if self._missing_module else set())
        for user in dict.fromkeys(reversed(self.chain)):
            for requirement in context.dependencies.unmet(user.name):
                name = name_of(requirement)
                has = context.dependencies.installed.get(name)
                is_named = re.search(rf"(?<![\w/-]){name.replace('-', '[-_]')}(?![\w/-])", self._text, re.IGNORECASE)
                may_be_missing = self._missing_module and self._is_essential and not has
                if name in suspects or is_named or may_be_missing or (on_suspicion and user == self.chain[-1]):
                    # If the package is itself not the release that another asks for, that is where to start.
                    above = (
                        (other, each)
                        for other in context.in_use
                        for each in context.dependencies.unmet(other.name)
                        if name_of(each) == user.name and other.name in context.asked_for
                    )
                    yield self._unmet(*next(above, (user, requirement)))

    def _unmet(self, user: InstalledPackage, requirement: Requirement) -> DoctorFinding:
        context, name = self._context, name_of(requirement)
        has = context.dependencies.installed.get(name)
        return DoctorFinding(
            id="dependency-mismatch",
            summary=f"{user} needs {name}{requirement.specifier}, and {has or 'it'} is{' not' * (not has)} installed.",
            evidence=(f"{user.record} requires it",),
            fix=context.fixes.change_version(name, str(requirement.specifier), user.name),
            remedies=Remedies(unpinned=(name,)),
        )

    def _known_break(self) -> Iterator[DoctorFinding]:
        """Yield a finding if the error is one that data/ knows a package's later releases to cause."""
        known = settings("doctor")["import_errors"]["bounds"] | settings("import-fixes")["messages"]
        texts = (self._text, self.imported.output)
        for spec in (specs[0] for text in texts for pattern, specs in known.items() if re.search(pattern, text)):
            if spec.startswith(CONDA_PREFIX) or self._context.dependencies.is_met(bound := Requirement(spec)):
                continue
            has = self._context.dependencies.installed.get(bound.name)
            user = next((each for each in reversed(self.chain) if each != has), self.package)
            ids = settings("doctor")["import_errors"]["ids"]
            yield DoctorFinding(
                id=ids.get(spec, "package-too-new") if has else "dependency-mismatch",
                summary=f"{has} is too new for {user}, which needs {spec}."
                if has
                else f"{user} needs {spec} without saying so, and it is not installed.",
                evidence=(),
                fix=self._context.fixes.change_version(bound.name, str(bound.specifier), user.name),
                remedies=Remedies(mismatches=(Mismatch(user, bound.name, spec),)),
            )

    def _outside_module(self) -> Iterator[DoctorFinding]:
        """Yield a finding if the import went through a copy from outside, in place of the environment's own."""
        context = self._context
        lacking = _LACKS_A_NAME.search(self._text)
        places = [folder / lacking[1].partition(".")[0] for folder in context.path] if lacking else []
        files = [
            *(str(place) for place in places if place.exists() or place.with_suffix(".py").exists()),
            *reversed(self.imported.through),
        ]
        yield from filter(None, (outside_copy(context, file) for file in files))

    def _outside_library(self) -> Iterator[DoctorFinding]:
        """Yield a finding if a variable makes the loader take a library that the error is about."""
        context, error = self._context, self._loader
        if not error or error.fault == Fault.NOT_FOUND:
            return
        linked, folders = linked_sonames(Path(error.file)), library_path(context.variables)
        brought = [folder / name for folder in folders for name in linked if (folder / name).exists()]
        for path in (Path(error.file), *brought):
            own = [file for file in context.owners if file.endswith(f"/{path.name}")]
            if own and not context.contains(path) and (entry := context.users_entry(path)):
                taken = f"The loader takes {path}, through {entry.name}"
                yield DoctorFinding(
                    id=family.id if (family := family_of(path)) else "library-shadowed",
                    summary=f"{self.chain[-1]} gets another {path.name} than the environment's.",
                    evidence=(taken, f"The environment's own is {own[0]}", loader_evidence(error)),
                    fix=entry.removal,
                    package=self.chain[-1].name,
                    libraries=(str(path), *libraries_in(error.line)),
                    variable=entry.name,
                )

    def _library_fault(self) -> Iterator[DoctorFinding]:
        context, error, user = self._context, self._loader, self.chain[-1]
        if not error or (error.fault == Fault.NOT_FOUND and not self._is_wanted):
            return
        for framework in context.frameworks:
            if (family := framework_family(framework.name)) and family.is_blamed(error):
                yield built_for_another(context, user.name, framework, error)
        if finding := loader_finding(Libraries.of_package(context, user, {}), user, error, user.name):
            yield finding
        elif error.fault == Fault.NOT_FOUND:
            conda = settings("import-fixes")["libraries"].get(error.name)
            specs = [CONDA_PREFIX + conda] if conda else []
            yield DoctorFinding(
                id="system-library-missing",
                summary=f"{user} needs {error.name}, which neither the environment nor this machine has.",
                evidence=(loader_evidence(error),),
                fix=f"Install {error.name} with the system's package manager."
                + (f" Or {context.fixes.with_specs('that has it', user.name, *specs)}" if specs else ""),
                libraries=(error.name,),
                remedies=Remedies(added=tuple(specs)),
            )

    def _lacking_name(self) -> Iterator[DoctorFinding]:
        """Yield a finding if one package asks another for something that the installed release does not have."""
        context, user, provider = self._context, self._user, self.provider
        if provider and provider != user:
            yield DoctorFinding(
                id="dependency-mismatch",
                summary=f"{user} was written for another release of {provider.name} than {provider.version}.",
                evidence=(f"It uses a name that {provider} does not have",),
                fix=f"Upgrade the older of {user.name} and {provider.name}, or take the newer back. "
                "The way out finds releases of the same time.",
                remedies=Remedies(mismatches=(Mismatch(user, provider.name),)),
            )
        # Only a table may name the package, since a module's name on the index may be anybody's.
        elif self._missing_module and (known := packages_with(self._missing_module)):
            yield DoctorFinding(
                id="dependency-mismatch",
                summary=f"{user} imports {self._missing_module} without requiring it, and no installed package has it.",
                evidence=(),
                fix=context.fixes.change_version(known[0], "", user.name),
                remedies=Remedies(added=(known[0],)),
            )

    def _causes(self) -> Iterator[DoctorFinding]:
        if self._missing_module or not self._is_optional():
            yield from self._unmet_requirement()
        if not self._is_optional():
            yield from self._outside_module()
            yield from self._outside_library()
            yield from self._known_break()
            yield from self._library_fault()
            yield from self._lacking_name()
        if self.counts_without_cause:
            yield from self._unmet_requirement(on_suspicion=True)

    def cause(self) -> DoctorFinding | None:
        """Return the likeliest cause, if one can be named."""
        return next(self._causes(), None)

    @property
    def counts_without_cause(self) -> bool:
        lacks_library = self._loader and self._loader.fault == Fault.NOT_FOUND and not self._is_wanted
        is_broken = (
            self._is_essential or self.imported.is_fatal or (self._loader and self._loader.fault != Fault.NOT_FOUND)
        )
        return bool(is_broken and not lacks_library and not self._is_optional())

    def finding(self) -> DoctorFinding:
        """Return the failure itself, without its cause."""
        imported, owner = self.imported, self.chain[-1].name
        return import_failed(self._context, imported.module.name, imported.errors, owner, on_demand=bool(imported.file))
