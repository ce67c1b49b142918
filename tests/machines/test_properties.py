"""Laws that hold for every card and driver, over the whole measured catalog.

Those about which build is picked are in test_picks.py.
"""

from hypothesis import assume, given
from hypothesis import strategies as st

from gpuenv.model.gpu_facts import Evidence
from gpuenv.model.machine.driver import Driver, branches
from gpuenv.model.machine.target import Target
from gpuenv.model.request import Policy
from gpuenv.resolve.refusals.groups import fewest_groups
from gpuenv.rules.catalog import catalog
from gpuenv.rules.eligibility import driver_obstacle, is_eligible, lowest_driver
from gpuenv.rules.toolkit import toolkits

BUILDS = [*catalog("torch", Evidence.MEASURED)]
CAPABILITIES = sorted({capability for toolkit in toolkits() for capability in toolkit.targets})
ALL = [Target(capability=capability, driver=driver) for capability in CAPABILITIES for driver in branches()]
targets = st.sampled_from([target for target in ALL if not driver_obstacle(target)])
policies = st.builds(Policy, st.booleans(), st.booleans())


@given(targets, policies, st.data())
def test_the_lowest_driver_is_exactly_the_lowest(target, policy, data):
    eligible = [build for build in BUILDS if is_eligible(build, [target], policy)]
    assume(eligible)
    build = data.draw(st.sampled_from(eligible))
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
