"""Holding a lock against machines, and against the project files that it came from. Nothing is fetched."""

from __future__ import annotations

from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, replace
from functools import cache, partial
from pathlib import Path
from typing import Literal

from gpuenv.errors import Exit, InputError
from gpuenv.export.rendering import left_unjudged
from gpuenv.host.detect import detect
from gpuenv.host.fleet import DriverNames, host_targets, is_auto, is_none, pair_drivers, select_fleet
from gpuenv.host.inventory.nodes import NodeGroup
from gpuenv.host.inventory.reading import read_host_files
from gpuenv.host.machine_nvcc import missing_nvcc, nvcc_need
from gpuenv.host.parts import NO_GPU_PART, left_out, no_part_for
from gpuenv.host.profile import Host, Status
from gpuenv.lock.lock import Lock
from gpuenv.lock.untrusted import check_recipe
from gpuenv.model.machine.driver import Driver
from gpuenv.model.machine.target import MAC, NO_GPU, PLATFORMS, CpuTarget, Target
from gpuenv.model.release import Release
from gpuenv.project.staleness import staleness
from gpuenv.rules.eligibility import knows_gpu

THIS_MACHINE = "this machine"


@dataclass(frozen=True)
class Verdict:
    host: str
    status: Literal["passed", "failed", "skipped"]
    reason: str
    targets: tuple[Target, ...] = ()


@dataclass(frozen=True)
class LockCheck:
    hosts: tuple[Verdict, ...]
    stale: tuple[str, ...] | None
    """How the project's files have changed. None if the lock came from none, or none of them is here."""
    nvcc: Verdict | None = None
    """On the nvcc that the lock needs from the machine, if it needs one. Only this machine can be asked for it."""

    @property
    def exit_code(self) -> Exit:
        if self.nvcc and self.nvcc.status == "failed":
            return Exit.NO
        statuses = {verdict.status for verdict in self.hosts}
        return (
            Exit.NO if self.stale or "failed" in statuses else Exit.GPU_UNCHECKED if "skipped" in statuses else Exit.YES
        )


def check(
    lock: Lock,
    gpus: Sequence[str] = (),
    *,
    driver: DriverNames = None,
    hosts: Iterable[Path | str] = (),
    wsl: bool = False,
    platform: str | None = None,
) -> LockCheck:
    """Hold the lock against the GPUs and host files, or without any, against this machine."""
    for source in lock.source_builds:
        check_recipe(source)
    pairs, common_driver = pair_drivers(gpus, driver)
    judge = cache(partial(_judge, lock, wsl))

    def of_host(host: Host, name: str, override: Driver | None) -> Verdict:
        has_part = lock.part_for(host.platform, for_gpu=False)
        if host.lacks_gpu and (not lock.for_gpu or (not override and (has_part or host.platform == MAC))):
            return _judge_without_gpu(lock, name, host.platform, host.glibc)
        if host.status == Status.OK and host.gpus:
            verdict = judge(override, host_targets(host, None if name == THIS_MACHINE else name))
            return replace(verdict, host=name, reason=f"{verdict.reason} {host.detail}".strip())
        if name == THIS_MACHINE and not host.status.is_fault:
            if override:
                return replace(judge(override, lock.targets), host="the lock's GPUs")
            return Verdict(name, "skipped", f"{host.detail} Name a machine with --gpu and --driver, or --host.")
        return Verdict(name, "failed", host.detail or "It has no GPU.")

    def of_nodes(group: NodeGroup, path: str) -> Verdict:
        # A cluster's list says nothing of glibc.
        target = replace(group.target, glibc=lock.glibc)
        verdict = judge(None, (target if group.states_platform else _on_platform(target, lock),))
        return replace(verdict, host=f"{path}: {group}")

    verdicts = []
    for path, described in read_host_files(hosts).items():
        if isinstance(described, Host):
            verdicts.append(of_host(described, path, common_driver))
        else:
            verdicts += [of_nodes(group, path) for group in described.groups(common_driver)]
    if any(map(is_none, gpus)):
        linux = next((each.platform for each in lock.cpu_targets if each.platform != MAC), PLATFORMS[0])
        verdicts.append(_judge_without_gpu(lock, NO_GPU, linux))
    if platform not in (None, MAC):
        raise InputError(
            f"Here --platform takes only {MAC}, not {platform!r}. Name a Linux machine with --gpu or --host."
        )
    verdicts += [_judge_without_gpu(lock, MAC, MAC)] if platform else []
    for name, own_driver in pairs or ([] if verdicts else [("auto", None)]):
        if is_auto(name):
            verdicts.append(of_host(detect(), THIS_MACHINE, own_driver or common_driver))
        else:
            # A card's name says nothing of its machine's glibc.
            named = (replace(target, glibc=lock.glibc) for target in select_fleet([name]).actual_targets)
            targets = tuple(_on_platform(target, lock) for target in named)
            verdicts.append(replace(judge(own_driver or common_driver, targets), host=name))
    here = any(verdict.host == THIS_MACHINE and not (lock.cpu_targets and not verdict.targets) for verdict in verdicts)
    return LockCheck(tuple(verdicts), staleness(lock), _judge_nvcc(lock, here=here))


def _judge_without_gpu(lock: Lock, name: str, platform: str, glibc: Release | None = None) -> Verdict:
    if not (part := lock.part_for(platform, for_gpu=False)):
        return Verdict(name, "failed", no_part_for(CpuTarget(platform)))
    if glibc and glibc < part.glibc:
        return Verdict(name, "failed", f"The part for {part.label} needs glibc {part.glibc} or newer, not {glibc}.")
    return Verdict(name, "passed", " ".join([f"It gets the lock's part for {part.label}.", *left_out(part)]))


def _judge_nvcc(lock: Lock, *, here: bool) -> Verdict | None:
    if not (need := nvcc_need(lock)):
        return None
    if not (missing := missing_nvcc(lock)):
        return Verdict("nvcc", "passed", f"{need} This machine has it.")
    return Verdict("nvcc", "failed" if here else "skipped", missing)


def _on_platform(target: Target, lock: Lock) -> Target:
    """Put the target on the lock's platform, unless its card is sold with a processor of its own."""
    return replace(target, platform=lock.platform) if target.platform == Target.platform else target


def _judge(lock: Lock, wsl: bool, driver: Driver | None, targets: tuple[Target, ...]) -> Verdict:
    targets = tuple(replace(target, driver=driver or target.driver, wsl=wsl or target.wsl) for target in targets)
    if not lock.for_gpu:
        return Verdict("", "failed", NO_GPU_PART, targets)
    targets = lock.as_run(targets)
    if problems := [problem for target in targets for problem in lock.problems(target)[:1]]:
        return Verdict("", "failed", " ".join(dict.fromkeys(problems)), targets)
    return Verdict("", "passed", " ".join(_remarks(lock, targets)), targets)


def _remarks(lock: Lock, targets: tuple[Target, ...]) -> Iterator[str]:
    for target in targets:
        needs = "without that needs" if target.cuda_compat else "needs"
        yield f"It runs on the {target}, and {needs} driver {lock.lowest_driver(target)} or newer there."
        if lock.cuda and not knows_gpu(lock.cuda, target):
            yield f"CUDA {lock.cuda} does not know {target.capability.sm}, so code compiled at run time may be refused."
    yield from left_unjudged(lock)
