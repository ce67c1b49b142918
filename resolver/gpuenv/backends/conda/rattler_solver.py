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
from gpuenv.backends.problems import CondaProblem, Unsatisfiable, conda_conflict
from gpuenv.model.package import Package


class RattlerSolver:
    def __init__(self, channels: Channels) -> None:
        self._channels = channels

    def solve(self, problem: CondaProblem) -> list[Package]:
        records = self._channels.remembered(problem.platform, problem, lambda: self._solve(problem))
        return list(map(self._channels.package, records))

    def _solve(self, problem: CondaProblem) -> list[RepoDataRecord]:
        kept = [
            record
            for package in problem.kept
            for record in self._channels.whole_records(package.name, problem.platform)
            if record.url == package.url
        ]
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
