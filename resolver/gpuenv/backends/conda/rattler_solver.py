"""The embedded conda solver."""

from rattler import (
    ChannelPriority,
    GenericVirtualPackage,
    MatchSpec,
    PackageName,
    RepoDataRecord,
    Subdir,
    Version,
    solve,
)
from rattler.exceptions import SolverError
from rattler.package import BuildString

from gpuenv.backends.conda.channels import Channels
from gpuenv.backends.problems import CondaProblem, Unsatisfiable, conda_conflict, dependency_map
from gpuenv.model.package import Package


class RattlerSolver:
    def __init__(self, channels: Channels) -> None:
        self._channels = channels

    def solve(self, problem: CondaProblem) -> list[Package]:
        records = self._channels.remembered(problem.platform, problem, lambda: self._solve(problem))
        return [
            Package(
                name=record.name.normalized,
                version=str(record.version),
                manager="conda",
                url=self._channels.locked_url(record.url, self._channels.channel_of(record), record.subdir),
                sha256=record.sha256.hex() if record.sha256 else "",
                md5=record.md5.hex() if record.md5 else None,
                dependencies=dependency_map(record.depends),
                size=record.size,
            )
            for record in records
        ]

    def _solve(self, problem: CondaProblem) -> list[RepoDataRecord]:
        kept = self._kept_records(problem)
        try:
            return self._channels.ask(
                problem.platform,
                lambda gateway: solve(
                    self._channels.index_urls,
                    # Strings would be parsed strictly, which forbids the dots in the pytorch channel's build strings.
                    [MatchSpec(spec) for spec in problem.specs],
                    gateway,
                    platforms=[Subdir(problem.platform), Subdir("noarch")],
                    virtual_packages=[
                        GenericVirtualPackage(PackageName(name), Version(version), BuildString(build))
                        for name, version, build in problem.virtual
                    ],
                    constraints=[MatchSpec(spec) for spec in problem.constraints],
                    locked_packages=kept,
                    channel_priority=ChannelPriority.Flexible,
                    channel_relations="disabled",
                ),
            )
        except SolverError as error:
            raise Unsatisfiable(conda_conflict(str(error))) from None

    def _kept_records(self, problem: CondaProblem) -> list[RepoDataRecord]:
        """Return the records of the kept packages that the channels still have."""
        return [
            record
            for package in problem.kept
            for record in self._channels.whole_records(package.name, problem.platform)
            if record.url == package.url
        ]
