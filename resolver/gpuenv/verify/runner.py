"""Running the probe in an environment."""

from __future__ import annotations

from typing import Any

from gpuenv.install.environment import Environment
from gpuenv.progress import Progress
from gpuenv.runtime.probe.runner import watch_probe
from gpuenv.verify.report import Check


def run_probe(
    environment: Environment,
    variables: dict[str, str],
    settings: dict[str, Any],
    timeout: float,
    progress: Progress,
) -> list[Check]:
    """`timeout` is for each check."""
    with environment.script("probe.main") as (command, folder):
        outcomes, output = watch_probe(command, folder, variables, settings, timeout, progress.step)
    progress.detail(output.strip())
    return [Check(*outcome) for outcome in outcomes]
