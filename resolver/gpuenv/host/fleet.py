"""The machines that a command is about, from `--gpu`, `--driver`, `--wsl`, `--host` and `--platform`."""

from __future__ import annotations

from collections import Counter
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from pathlib import Path

from gpuenv.errors import InputError, as_input
from gpuenv.host.detect import detect
from gpuenv.host.inventory.nodes import Inventory
from gpuenv.host.inventory.reading import read_host_files
from gpuenv.host.profile import Host, Status
from gpuenv.model.machine.driver import Driver
from gpuenv.model.machine.target import (
    MAC,
    NO_GPU,
    PLATFORMS,
    PORTABLE_GLIBC,
    AnyTarget,
    CpuTarget,
    Target,
    with_gpu,
    without_gpu,
)
from gpuenv.model.release import Release
from gpuenv.rules.eligibility import driver_obstacle
from gpuenv.rules.gpus import display_name, find_card, gpu_flag_value

DriverNames = str | Sequence[str] | None
"""The values of `--driver`: one for all machines, or one for each GPU."""
PlatformNames = str | Sequence[str] | None
"""The values of `--platform`: the Linux that the machines run, a Mac beside them, or both."""
ALL_GPUS = "gpu"
"""The value of `--drop-target` for every GPU."""


@dataclass(frozen=True)
class Member:
    """One machine. Its GPUs share an environment."""

    flag: str
    value: str
    """The flag and its value name the machine on a command line."""
    targets: tuple[Target, ...]
    driver: Driver | None = None
    """The driver that was named for this machine alone. Its targets have it too."""
    kinds_in_file: int = 1
    """How many members its `--host` file gives. If several, each is one card, and the file cannot name it alone."""

    def __str__(self) -> str:
        if self.kinds_in_file > 1:
            return str(Member.of_card(*self.targets))
        return f"{self.value} on driver {self.driver}" if self.driver else self.value

    @staticmethod
    def of_card(target: Target) -> Member:
        """Return the machine that `--gpu` and `--driver` name."""
        return Member("--gpu", gpu_flag_value(target.name, target.capability), (target,), target.driver)


@dataclass(frozen=True)
class Fleet:
    members: tuple[Member, ...]
    """The machines with a GPU."""
    driver: Driver | None = None
    platform: str | None = None
    glibc: Release | None = None
    wsl: bool = False
    """`driver`, `platform`, `glibc` and `wsl` override what the members say."""
    cpu_targets: tuple[CpuTarget, ...] = ()
    """The machines without a GPU, one entry for each platform, Linux first."""

    def with_flags(self, platform: PlatformNames = None, glibc: str | None = None, wsl: bool = False) -> Fleet:
        """Return the fleet as `--platform`, `--glibc` and `--wsl` change it."""
        linux, macs = _read_platforms(platform)
        with as_input("--glibc"):
            named = None if glibc is None else Release.parse(glibc)
        moved = [
            each if each.platform == MAC else CpuTarget(linux or each.platform, named or each.glibc)
            for each in self.cpu_targets
        ]
        fleet = replace(self, platform=linux or self.platform, glibc=named or self.glibc, wsl=wsl or self.wsl)
        return replace(fleet, cpu_targets=()).adding([*moved, *macs])

    def adding(self, targets: Iterable[CpuTarget]) -> Fleet:
        """Return the fleet with more machines that have no GPU. Of those on one platform, the oldest glibc counts."""
        oldest = {target.platform: target for target in sorted([*self.cpu_targets, *targets], reverse=True)}
        return replace(self, cpu_targets=tuple(sorted(oldest.values())))

    def with_cpu_linux(self) -> Fleet:
        """Return the fleet with what `--gpu none` names: Linux on the same processor as its GPUs have."""
        if any(target.platform != MAC for target in self.cpu_targets):
            return self
        platform = self.platform or next((target.platform for target in self.targets), PLATFORMS[0])
        return self.adding([CpuTarget(platform, self.glibc or PORTABLE_GLIBC)])

    def dropping(self, names: Sequence[str]) -> Fleet:
        """Return the fleet without what `--drop-target` names."""
        if unknown := [name for name in names if name not in (NO_GPU, MAC, ALL_GPUS)]:
            raise InputError(f"--drop-target must be {NO_GPU}, {MAC} or {ALL_GPUS}, not {unknown[0]!r}.")
        kept = tuple(target for target in self.cpu_targets if target.flag[1] not in names)
        fleet = replace(self, members=() if ALL_GPUS in names else self.members, cpu_targets=kept)
        if not (fleet.members or kept):
            raise InputError("--drop-target would leave no machine to solve for.")
        return fleet

    @property
    def all_targets(self) -> tuple[AnyTarget, ...]:
        return (*self.targets, *self.cpu_targets)

    @property
    def platforms(self) -> list[str]:
        """The platform of each part of a lock for these machines."""
        return [target.platform for target in self.targets[:1]] + [target.platform for target in self.cpu_targets]

    def with_driver(self, target: Target) -> Target:
        return replace(target, driver=self.driver or target.driver, wsl=self.wsl or target.wsl, cuda_compat=None)

    def targets_of(self, member: Member) -> tuple[Target, ...]:
        """Return a member's targets as they are solved for, with a glibc no newer than the portable one."""
        return tuple(
            replace(
                self.with_driver(target),
                platform=self.platform or target.platform,
                glibc=self.glibc or min(target.glibc, PORTABLE_GLIBC),
            )
            for target in member.targets
        )

    @cached_property
    def targets(self) -> tuple[Target, ...]:
        """The distinct targets, in an order that does not depend on that of the flags."""
        kinds = {member.targets: member for member in self.members}.values()
        targets = {target for member in kinds for target in self.targets_of(member)}
        return tuple(sorted(targets, key=lambda target: (target.capability, repr(target))))

    @cached_property
    def actual_targets(self) -> tuple[Target, ...]:
        """The distinct targets with their real glibc, for checking an existing lock."""
        targets = (target for member in self.members for target in member.targets)
        return tuple(dict.fromkeys(map(self.with_driver, targets)))

    def args(self) -> list[str]:
        """Return the command-line arguments that name these machines."""
        counts = Counter(member.value for member in self.members)
        apart = [member for member in self.members if counts[member.value] < member.kinds_in_file]
        members = [Member.of_card(*member.targets) if member in apart else member for member in self.members]
        # A card that is taken out of its file keeps the processor that the file gives it.
        platforms = (m.targets[0].platform for m in apart if m.targets[0].platform != PLATFORMS[0])
        platform = self.platform or next(platforms, None)
        drivers = {self.driver or member.driver for member in members}
        if len(drivers) <= 1:
            pairs = [*dict.fromkeys((m.flag, m.value) for m in members), ("--driver", next(iter(drivers), None))]
        else:
            named = [member for member in members if member.flag == "--gpu"]
            # A lone --driver would be taken for the profiles too, so a lone pair is given twice.
            named *= 2 if len(named) == 1 else 1
            pairs = []
            for member in named:
                pairs += [("--gpu", member.value), ("--driver", member.targets[0].effective_driver)]
            pairs += dict.fromkeys((member.flag, member.value) for member in members if member not in named)
        overrides = [("--platform", platform), ("--glibc", self.glibc), *(t.flag for t in self.cpu_targets)]
        words = [word for flag, value in (*pairs, *overrides) if value for word in (flag, str(value))]
        return words + ["--wsl"] * self.wsl


def is_auto(gpu: str) -> bool:
    """Return whether a value of `--gpu` stands for this machine."""
    return gpu.strip().lower() == "auto"


def is_none(gpu: str) -> bool:
    """Return whether a value of `--gpu` stands for Linux without a GPU."""
    return gpu.strip().lower() == NO_GPU


def _read_platforms(platform: PlatformNames) -> tuple[str | None, list[CpuTarget]]:
    """Return the Linux among the values of `--platform`, and the Mac if it is among them."""
    names = list(dict.fromkeys([platform] if isinstance(platform, str) else platform or ()))
    if unknown := [name for name in names if name not in (*PLATFORMS, MAC)]:
        raise InputError(f"--platform must be {', '.join(PLATFORMS)} or {MAC}, not {unknown[0]!r}.")
    if len(linux := [name for name in names if name != MAC]) > 1:
        raise InputError(f"--platform names one Linux, not {' and '.join(linux)}. Solve for each in its own folder.")
    return next(iter(linux), None), [CpuTarget(MAC)] * (MAC in names)


def pair_drivers(gpus: Sequence[str], driver: DriverNames) -> tuple[list[tuple[str, Driver | None]], Driver | None]:
    """Return each GPU with the driver that was named for it alone, and the driver that was named for all.

    `none` is no GPU, and has no driver.
    """
    gpus = [name for name in gpus if not is_none(name)]
    with as_input("--driver"):
        drivers = [Driver.parse(text) for text in ([driver] if isinstance(driver, str) else driver or ())]
    if len(drivers) <= 1:
        return [(name, None) for name in dict.fromkeys(gpus)], next(iter(drivers), None)
    if len(drivers) != len(gpus):
        raise InputError(
            f"--driver was given {len(drivers)} times, for {len(gpus)} --gpu. Give one driver for all machines, or "
            "one for each --gpu, as in: --gpu A100 --driver 535 --gpu A100 --driver 580"
        )
    return list(dict.fromkeys(zip(gpus, drivers, strict=True))), None


def one_driver(driver: DriverNames) -> Driver | None:
    """Parse `--driver` for a command that names no GPU."""
    return pair_drivers((), driver)[1]


def select_fleet(
    gpus: Sequence[str] = (),
    *,
    driver: DriverNames = None,
    hosts: Iterable[Path | str] = (),
    platform: PlatformNames = None,
    glibc: str | None = None,
    wsl: bool = False,
) -> Fleet:
    """Read GPU names and host files. If they and `platform` name no machine, or for `auto`, this one is detected.

    The name `none` is Linux without a GPU, and the platform `osx-arm64` is a Mac. Each is a machine beside the others.
    """
    return _named_fleet(gpus, driver, read_host_files(hosts), platform, glibc, wsl)


def _named_fleet(
    gpus: Sequence[str],
    driver: DriverNames,
    read: Mapping[str, Host | Inventory],
    platform: PlatformNames,
    glibc: str | None,
    wsl: bool,
) -> Fleet:
    pairs, common_driver = pair_drivers(gpus, driver)
    fleet = Fleet((), common_driver).with_flags(platform, glibc, wsl)
    plain = _lacking_gpu(read)
    # A profile without a GPU that stands alone is more likely a login node's than what the user wants.
    has_company = bool(gpus or fleet.cpu_targets) or len(plain) < len(read)
    plain = {path: host for path, host in plain.items() if has_company or host.platform == MAC}
    profiles = [member for path in read if path not in plain for member in _members_in(read[path], path, common_driver)]
    named = [_member_for(name, own) for name, own in pairs]
    if not (gpus or read or (fleet.cpu_targets and not fleet.platform)):
        named = [_member_for("auto", None)]
    if common_driver and not (named or profiles):
        raise InputError("--driver goes with a GPU, and none is named.")
    fleet = replace(fleet, members=(*named, *profiles))
    fleet = fleet.with_cpu_linux() if any(map(is_none, gpus)) else fleet
    return fleet.adding(_cpu_target(host, path) for path, host in plain.items()).with_flags(platform, glibc)


def _lacking_gpu(read: Mapping[str, Host | Inventory]) -> dict[str, Host]:
    return {path: host for path, host in read.items() if isinstance(host, Host) and host.lacks_gpu}


def _members_in(described: Host | Inventory, path: str, driver: Driver | None) -> list[Member]:
    """Return the machine of a host profile, or a member for each kind of machine in a cluster's list."""
    if isinstance(described, Host):
        return [Member("--host", path, host_targets(described, path))]
    groups = described.groups(driver)
    return [Member("--host", path, (group.target,), kinds_in_file=len(groups)) for group in groups]


def _cpu_target(host: Host, origin: str) -> CpuTarget:
    if host.platform not in (*PLATFORMS, MAC):
        raise InputError(f"{origin}: gpuenv makes no environments for {host.platform}.")
    return CpuTarget(host.platform, min(host.glibc or PORTABLE_GLIBC, PORTABLE_GLIBC))


def fleet_of(machines: Sequence[AnyTarget], driver: DriverNames = None) -> Fleet:
    """Return the machines that a lock was solved for, its `all_targets`, under another driver if one is given."""
    targets = with_gpu(machines)
    linux = targets or [each for each in machines if each.platform != MAC] or [CpuTarget()]
    glibcs = {target.glibc for target in linux}
    return Fleet(
        tuple(map(Member.of_card, targets)),
        driver=one_driver(driver),
        platform=linux[0].platform if linux[0].platform != PLATFORMS[0] else None,
        glibc=min(glibcs) if len(glibcs) == 1 and glibcs != {PORTABLE_GLIBC} else None,
        wsl=bool(targets) and all(target.wsl for target in targets),
    ).adding(without_gpu(machines))


def with_lock_defaults(fleet: Fleet, earlier: Sequence[Target]) -> Fleet:
    """Take from a lock's machines what the flags leave open about the cards that are named.

    A profile, and this machine, leave nothing open. A driver is taken over only if it can drive the card.
    """
    cards = [member for member in fleet.members if member.flag == "--gpu" and not is_auto(member.value)]
    if not cards:
        return fleet
    before = fleet_of(earlier)
    glibcs = [target.glibc for member in fleet.members if member not in cards for target in member.targets]
    glibc = min([*glibcs, *(target.glibc for target in earlier)])
    # The platform of a card that is sold with its own processor is no choice that the user made.
    chosen_platform = not any(find_card(member.value).platform for member in before.members)

    def completed(member: Member) -> Member:
        (target,) = member.targets
        alike = [old for old in earlier if old.capability == target.capability] or earlier
        oldest = min((old.driver for old in alike if old.driver), default=None)
        driver = member.driver or (None if driver_obstacle(replace(target, driver=oldest)) else oldest)
        return replace(member, targets=(replace(target, driver=driver, wsl=before.wsl),), driver=driver)

    only_cards = len(cards) == len(fleet.members)
    return replace(
        fleet,
        members=tuple(completed(member) if member in cards else member for member in fleet.members),
        platform=fleet.platform or (before.platform if only_cards and chosen_platform else None),
        glibc=fleet.glibc or (glibc if glibc != PORTABLE_GLIBC else None),
        wsl=fleet.wsl or (only_cards and before.wsl),
    )


def _member_for(name: str, driver: Driver | None) -> Member:
    if is_auto(name):
        targets = host_targets(detect(), None)
    else:
        with as_input():
            targets = (find_card(name).target,)
    return Member("--gpu", name, tuple(replace(target, driver=driver or target.driver) for target in targets), driver)


def host_targets(host: Host, origin: str | None) -> tuple[Target, ...]:
    """Return one target for each kind of GPU in a host. `origin` is its profile's path, or None for this machine."""
    where = f"{origin}: " if origin else ""
    if host.status != Status.OK or not host.gpus:
        example = display_name(host.gpus[0].name) if host.gpus else "RTX 3080"
        raise InputError(
            f"{where}{host.detail or 'No GPU is listed.'}\n"
            f'Name the GPU that the environment is for, as in: --gpu "{example}" --driver {host.driver or "550.120"}\n'
            "or run `gpuenv detect --json > host.json` on its machine and pass --host host.json."
            + f"\nFor an environment without CUDA, pass {' '.join(CpuTarget(host.platform).flag)}."
            * host.lacks_gpu
        )
    targets = []
    for gpu in host.gpus:
        if gpu.capability is None:
            raise InputError(
                f"{where}The driver does not report the capability of the {gpu.name}, "
                "and gpuenv does not know the name. "
                f"Give it yourself, as in: --gpu sm_75 --driver {host.driver}"
            )
        target = Target(
            capability=gpu.capability,
            name=display_name(gpu.name),
            driver=host.driver,
            wsl=host.wsl,
            platform=host.platform if host.platform.startswith("linux") else PLATFORMS[0],
            glibc=host.glibc or PORTABLE_GLIBC,
        )
        targets.append(target)
    return tuple(dict.fromkeys(targets))


def fleet_to_check(
    gpus: Sequence[str], driver: DriverNames, hosts: Sequence[Path], locked: Sequence[Target], *, wsl: bool = False
) -> Fleet | None:
    """Return the machines to check a lock against, or None if no flag names any.

    Without `--gpu` and `--host`, the other flags apply to this machine's GPUs, or if it has none, to the lock's.
    """
    if not (gpus or hosts or driver or wsl):
        return None
    if gpus or hosts or detect().status == Status.OK:
        return select_fleet(gpus, driver=driver, hosts=hosts, wsl=wsl)
    return fleet_of(locked, driver).with_flags(wsl=wsl) if locked else None


def fleet_beside(
    locked: Sequence[AnyTarget],
    gpus: Sequence[str] = (),
    *,
    driver: DriverNames = None,
    hosts: Sequence[Path | str] = (),
    platform: PlatformNames = None,
    glibc: str | None = None,
    wsl: bool = False,
    complete: bool = True,
) -> Fleet:
    """Return the machines that flags name beside a lock. GPUs replace the lock's, and the other machines join its own.

    With `complete`, what the flags leave open about the GPUs is taken from the lock's.
    """
    read = read_host_files(hosts)
    if all(map(is_none, gpus)) and (plain := _lacking_gpu(read)) == read:
        fleet = fleet_of(locked, driver).adding(_cpu_target(host, path) for path, host in plain.items())
        fleet = fleet.with_flags(platform, glibc, wsl)
        return fleet.with_cpu_linux() if gpus else fleet
    fleet = _named_fleet(gpus, driver, read, platform, glibc, wsl)
    fleet = with_lock_defaults(fleet, with_gpu(locked)) if complete and with_gpu(locked) else fleet
    return fleet.adding(without_gpu(locked)).with_flags(platform, glibc)
