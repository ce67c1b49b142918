"""The embedded conda solver."""

from dataclasses import replace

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

from gpuenv.backends.cache import Entry
from gpuenv.backends.conda.channels import Channels
from gpuenv.backends.conda.records import dump_records, load_records
from gpuenv.backends.problems import CondaProblem, Unsatisfiable, conda_conflict
from gpuenv.model.package import Package


class RattlerSolver:
    def __init__(self, channels: Channels) -> None:
        self._channels = channels

    def solve(self, problem: CondaProblem) -> list[Package]:
        """An earlier answer to the same specs holds at any age if it is all in the lock, which would be kept anyway."""
        channels = self._channels
        earlier = Entry("answers", repr(([each.fetch_url for each in channels.channels], replace(problem, kept=()))))
        if problem.kept and (text := earlier.read()):
            packages = list(map(channels.package, load_records(text)))
            if set(packages) <= {replace(package, gpu=None) for package in problem.kept}:
                return packages
        records = channels.remembered(problem.platform, problem, lambda: self._solve(problem))
        earlier.write_unless_secret(dump_records(records))
        return list(map(channels.package, records))

    def _solve(self, problem: CondaProblem) -> list[RepoDataRecord]:
        names, urls = sorted({each.name for each in problem.kept}), {each.url for each in problem.kept}
        listed = self._channels.whole_records(names, problem.platform) if names else []
        kept = [record for record in listed if record.url in urls]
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
