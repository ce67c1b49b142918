"""The embedded conda solver."""

import json
from dataclasses import replace

from gpuenv.backends.conda.channels import Channels
from gpuenv.backends.conda.records import Listed
from gpuenv.backends.problems import CondaProblem
from gpuenv.model.package import Package


class RattlerSolver:
    def __init__(self, channels: Channels) -> None:
        self._channels = channels

    def solve(self, problem: CondaProblem) -> list[Package]:
        """An earlier answer to the same specs holds at any age if it is all in the lock, which would be kept anyway."""
        channels = self._channels
        earlier = channels.answer_to(replace(problem, kept=()))
        text = earlier.read()
        if problem.kept and text:
            packages = [Listed(*row).as_package() for row in json.loads(text)]
            if set(packages) <= {replace(package, gpu=None) for package in problem.kept}:
                return packages
        chosen = channels.remembered(problem.platform, problem, lambda: channels.connection.solve(problem))
        if (latest := json.dumps(chosen)) != text:
            earlier.write_unless_secret(latest)
        return [build.as_package() for build in chosen]
