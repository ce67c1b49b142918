"""The machines that a command is about, from `--gpu`, `--driver`, `--wsl` and `--host`."""

from __future__ import annotations

from collections.abc import Iterable, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from pathlib import Path

from gpuenv.errors import InputError, as_input
from gpuenv.host.detect import detect
from gpuenv.host.profile import Host, Status, read_profile
from gpuenv.model.machine.driver import Driver
from gpuenv.model.machine.target import PLATFORMS, PORTABLE_GLIBC, Target
from gpuenv.model.release import Release
from gpuenv.rules.eligibility import driver_obstacle
from gpuenv.rules.gpus import display_name, find_card, gpu_flag_value

DriverNames = str | Sequence[str] | None
"""The values of `--driver`: one for all machines, or one for each GPU."""


@dataclass(frozen=True)
class Member:
    """One machine. Its GPUs share an environment."""

    flag: str
    value: str
    """The flag and its value name the machine on a command line."""
    targets: tuple[Target, ...]
    driver: Driver | None = None
    """The driver that was named for this machine alone. Its targets have it too."""

    def __str__(self) -> str:
        return f"{self.value} on driver {self.driver}" if self.driver else self.value


@dataclass(frozen=True)
class Fleet:
    members: tuple[Member, ...]
    driver: Driver | None = None
    platform: str | None = None
    glibc: Release | None = None
    wsl: bool = False
    """`driver`, `platform`, `glibc` and `wsl` override what the members say."""

    def with_flags(self, platform: str | None = None, glibc: str | None = None, wsl: bool = False) -> Fleet:
        """Return the fleet as `--platform`, `--glibc` and `--wsl` change it."""
        if platform is not None and platform not in PLATFORMS:
            raise InputError(f"--platform must be {' or '.join(PLATFORMS)}, not {platform!r}.")
        with as_input("--glibc"):
            chosen_glibc = self.glibc if glibc is None else Release.parse(glibc)
        return replace(self, platform=platform or self.platform, glibc=chosen_glibc, wsl=wsl or self.wsl)

    def with_driver(self, target: Target) -> Target:
        return replace(target, driver=self.driver or target.driver, wsl=self.wsl or target.wsl)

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
        drivers = {self.driver or member.driver for member in self.members}
        if len(drivers) == 1:
            pairs = [*((member.flag, member.value) for member in self.members), ("--driver", drivers.pop())]
        else:
            named = [member for member in self.members if member.flag == "--gpu"]
            # A lone --driver would be taken for the profiles too, so a lone pair is given twice.
            named *= 2 if len(named) == 1 else 1
            pairs = []
            for member in named:
                pairs += [("--gpu", member.value), ("--driver", member.targets[0].effective_driver)]
            pairs += [(member.flag, member.value) for member in self.members if member not in named]
        overrides = [("--platform", self.platform), ("--glibc", self.glibc)]
        words = [word for flag, value in (*pairs, *overrides) if value for word in (flag, str(value))]
        return words + ["--wsl"] * self.wsl


def is_auto(gpu: str) -> bool:
    """Return whether a value of `--gpu` stands for this machine."""
    return gpu.strip().lower() == "auto"


def pair_drivers(gpus: Sequence[str], driver: DriverNames) -> tuple[list[tuple[str, Driver | None]], Driver | None]:
    """Return each GPU with the driver that was named for it alone, and the driver that was named for all."""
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
    platform: str | None = None,
    glibc: str | None = None,
    wsl: bool = False,
) -> Fleet:
    """Read GPU names and host profiles. With neither, or for the name `auto`, this machine is detected."""
    pairs, common_driver = pair_drivers(gpus, driver)
    fleet = Fleet((), common_driver).with_flags(platform, glibc, wsl)
    profiles = [Member("--host", str(path), host_targets(read_profile(Path(path)), str(path))) for path in hosts]
    named = [_member_for(name, own) for name, own in pairs] if pairs or profiles else [_member_for("auto", None)]
    return replace(fleet, members=(*named, *profiles))


def fleet_of(targets: Sequence[Target], driver: DriverNames = None) -> Fleet:
    """Return the machines that a lock was solved for, under another driver if one is given."""
    glibcs = {target.glibc for target in targets}
    return Fleet(
        tuple(Member("--gpu", gpu_flag_value(t.name, t.capability), (t,), t.driver) for t in targets),
        driver=one_driver(driver),
        platform=targets[0].platform if targets[0].platform != PLATFORMS[0] else None,
        glibc=min(glibcs) if len(glibcs) == 1 and glibcs != {PORTABLE_GLIBC} else None,
        wsl=all(target.wsl for target in targets),
    )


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
    return fleet_of(locked, driver).with_flags(wsl=wsl)
