"""Laws of the build that `api.solve` picks, in a world that has every measured release of torch from PyPI."""

from itertools import product

import pytest
from hypothesis import HealthCheck, assume, given, settings
from hypothesis import strategies as st
from packaging.version import Version

from gpuenv import api
from tests.support.servers.world import MEASURED, ON_PYPI, PYTHONS, tag

DRIVERS = ("410", "418", "440", "450", "470", "520", "525", "535", "550", "570", "580", "590")
CARDS = {
    "K80": ("410", "470"),
    "GTX 1080": ("410", "580"),
    "V100": ("410", "580"),
    "T4": ("410", "590"),
    "RTX 3080": ("470", "590"),
    "RTX 4090": ("520", "590"),
    "H100": ("520", "590"),
    "B200": ("570", "590"),
}
"""For each card, the oldest and the newest of those drivers that can drive it."""
MACHINES = [(card, driver) for card, driver in product(CARDS, DRIVERS) if CARDS[card][0] <= driver <= CARDS[card][1]]

machines = st.sampled_from(MACHINES)
flags = st.fixed_dictionaries({"allow_ptx_jit": st.booleans(), "strict_driver": st.booleans()})
few_solves = settings(max_examples=15, suppress_health_check=[HealthCheck.function_scoped_fixture])


@pytest.fixture(autouse=True)
def every_release(growing):
    for (source, version, _), build in MEASURED.items():
        if source == "pypi" and version not in ON_PYPI:
            for python in {str(python) for python in build.pythons} & set(PYTHONS):
                growing.wheel("torch", version, tag=tag(python))


def solve(fleet, spec="torch", previous=None, **flags):
    """The lock for some pairs of a card and its driver, or None if the request is refused."""
    cards, drivers = map(list, zip(*fleet, strict=True))
    try:
        request = api.parse_request([spec], **flags)
        return api.solve(request, api.select_fleet(cards, driver=drivers), previous=previous).lock
    except api.Refusal:
        return None


def torch_in(lock):
    """The version and the URL of the locked torch."""
    if lock is None:
        return None
    (package,) = (package for package in lock.packages if package.name in ("torch", "pytorch"))
    return Version(package.version), package.url


def runs_on(lock, machine):
    card, driver = machine
    return api.check(lock, [card], driver=driver).exit_code == 0


@pytest.mark.parametrize("strict_driver", [False, True])
@pytest.mark.parametrize("card", CARDS)
def test_a_newer_driver_that_supports_the_card_never_gives_an_older_torch(card, strict_driver):
    locks = [solve([machine], strict_driver=strict_driver) for machine in MACHINES if machine[0] == card]
    versions = [torch_in(lock)[0] if lock else Version("0") for lock in locks]
    assert (versions, bool(locks[-1])) == (sorted(versions), True)


@few_solves
@given(st.lists(machines, min_size=2, max_size=4, unique=True), flags)
def test_a_fleets_build_suits_each_member_in_any_order(fleet, flags):
    lock = solve(fleet, **flags)
    assert torch_in(lock) == torch_in(solve(fleet[::-1], **flags))
    assume(lock)
    assert all(runs_on(lock, machine) for machine in fleet)


@few_solves
@given(machines, machines)
def test_an_earlier_locks_build_is_kept_wherever_it_runs(before, now):
    earlier = solve([before], "torch<2.7")
    assume(earlier and runs_on(earlier, now))
    assert torch_in(solve([now], previous=earlier)) == torch_in(earlier)


@pytest.mark.parametrize(
    ("day", "version"), [("2023-06-01", "2.0.1"), ("2025-03-01", "2.6.0"), ("2026-02-01", "2.10.0")]
)
def test_a_date_comes_before_the_newest_version(growing, day, version):
    growing.days |= {("torch", release): "2026-12-01" for _, release, _ in MEASURED if release not in ON_PYPI}
    assert torch_in(solve([("RTX 3080", "590")], source="pip", exclude_newer=day))[0] == Version(version)


def test_a_cuda_that_knows_the_card_comes_before_a_date(growing):
    # torch 2.0.1 is of that day and runs on the card, but the compilers of its CUDA 11.7 reject sm_89.
    growing.days |= {("torch", release): "2026-12-01" for _, release, _ in MEASURED if release not in ON_PYPI}
    assert torch_in(solve([("RTX 4090", "590")], source="pip", exclude_newer="2023-06-01"))[0] == Version("2.1.0")
