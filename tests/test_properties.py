"""Laws that hold for every card and driver, over the whole measured catalog."""

from hypothesis import assume, given
from hypothesis import strategies as st

from gpuenv.model.gpu_facts import Evidence
from gpuenv.model.machine.driver import Driver, branches
from gpuenv.model.machine.target import Target
from gpuenv.model.request import Policy
from gpuenv.resolve.refusals.groups import fewest_groups
from gpuenv.rules.catalog import catalog
from gpuenv.rules.eligibility import driver_obstacle, is_eligible, lowest_driver
from gpuenv.rules.ranking import ranked, suits_gpus
from gpuenv.rules.toolkit import toolkits

BUILDS = [*catalog("torch", Evidence.MEASURED)]
CAPABILITIES = sorted({capability for toolkit in toolkits() for capability in toolkit.targets})
ALL = [Target(capability=capability, driver=driver) for capability in CAPABILITIES for driver in branches()]
targets = st.sampled_from([target for target in ALL if not driver_obstacle(target)])
policies = st.builds(Policy, st.booleans(), st.booleans())


def best(fleet, policy):
    eligible = [build for build in BUILDS if is_eligible(build, fleet, policy)]
    return next(iter(ranked(eligible, fleet, lambda build: build.cuda >= (12, 0))), None)


@given(targets, policies)
def test_a_newer_driver_that_supports_the_card_never_gives_an_older_torch(target, policy):
    later = [t for t in ALL if t.capability == target.capability and t.driver.branch >= target.driver.branch]
    picks = [best([t], policy) for t in later if not driver_obstacle(t)]
    assume(picks[0])
    # A last resort may give way to an older release whose CUDA knows the card; nothing else may.
    order = [(suits_gpus(build, [target]), build.version) for build in picks]
    assert order == sorted(order)
    if policy == Policy():
        assert [build.version for build in picks] == sorted(build.version for build in picks)


@given(st.lists(targets, min_size=2, max_size=4), policies)
def test_a_fleets_build_suits_each_member_in_any_order(fleet, policy):
    build = best(fleet, policy)
    assert build == best(fleet[::-1], policy)
    assert build is None or all(is_eligible(build, [target], policy) for target in fleet)


@given(targets, policies)
def test_the_lowest_driver_is_exactly_the_lowest(target, policy):
    build = best([target], policy)
    assume(build)
    floor = lowest_driver([build], target, policy)
    below = Driver(".".join(map(str, (*floor.parts[:-1], floor.parts[-1] - 1))))
    assert is_eligible(build, [Target(capability=target.capability, driver=floor)], policy)
    assert not is_eligible(build, [Target(capability=target.capability, driver=below)], policy)


@given(targets, st.sampled_from(BUILDS))
def test_the_flags_only_widen_or_narrow(target, build):
    strict, default, jit = (
        is_eligible(build, [target], p) for p in (Policy(False, True), Policy(), Policy(True, False))
    )
    assert strict <= default <= jit


def test_the_fewest_groups_are_not_the_greedy_ones():
    reach = {"widest": frozenset({2, 3, 4, 5}), "old": frozenset({1, 2, 3}), "new": frozenset({4, 5, 6})}
    assert {build for build, _ in fewest_groups(reach)} == {"old", "new"}
