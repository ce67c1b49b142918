"""A source that fails in part must not lead to another release than the one that it would have given."""

from pathlib import Path

import pytest

from tests.conftest import RTX_3080, version_in
from tests.support.faults import SOLVE, set_timeouts
from tests.support.servers.packages import Index
from tests.support.servers.server import PORTAL


@pytest.fixture
def top(growing):
    """A package whose newest release needs six, and whose older one does not."""
    growing.wheel("top", "1.0")
    growing.wheel("top", "2.0", ["six"])
    return growing


@pytest.mark.parametrize("fault", [401, 403, 503, PORTAL, [PORTAL]])
def test_a_dependencys_page_that_cannot_be_read(gpuenv, solved, top, fault):
    top.faults = {"/simple/six/$": fault}
    result = gpuenv(*SOLVE, "top")
    assert (result.code, f"{top.url}/simple/six/" in result.err) == (4, True), result
    top.mend()
    assert version_in(solved(*SOLVE[1:], "top"), "top") == "2.0"


def test_a_dependency_that_the_index_really_lacks_is_done_without(solved, top):
    top.faults = {"/simple/six/$": 404}
    assert version_in(solved(*SOLVE[1:], "top"), "top") == "1.0"


@pytest.mark.parametrize(("lost", "named"), [(None, "top==2.0"), ("/simple/six/$", "six")])
def test_offline_does_not_settle_for_what_the_cache_happens_to_hold(gpuenv, top, lost, named):
    assert gpuenv(*SOLVE, "top==1.0", "-o", "earlier").code == 0
    if lost:
        top.faults = {lost: 503}
        assert gpuenv(*SOLVE, "top").code == 4
    result = gpuenv(*SOLVE, "top", "--offline")
    assert (result.code, f"fetching:\n  {named}" in result.err) == (4, True), result


@pytest.mark.parametrize(
    ("line", "fault", "version"),
    [
        ("--extra-index-url {}/mine", 401, None),
        ("--extra-index-url {}/mine", PORTAL, None),
        ("--extra-index-url {}/mine", None, "3.0"),
        ("--find-links {}/mine/top/", PORTAL, None),
        ("--find-links {}/mine/top/", None, "3.0"),
    ],
)
def test_a_projects_own_index_that_wants_a_login_is_not_passed_over(gpuenv, solved, top, line, fault, version):
    Index(top.root / "mine").add("top", "3.0")
    Path("requirements.txt").write_text(f"{line.format(top.url)}\ntorch\ntop\n")
    top.faults = {"^/mine/": fault}
    arguments = (*SOLVE[1:], "--from", ".", "--project-sources", "--relax")
    if version:
        assert version_in(solved(*arguments), "top") == version
    else:
        result = gpuenv("solve", *arguments)
        assert (result.code, f"{top.url}/mine/" in result.err) == (4, True), result


@pytest.mark.parametrize("fault", [401, 403, 500, PORTAL])
def test_a_named_channel_whose_index_cannot_be_read(gpuenv, world, monkeypatch, fault):
    set_timeouts(monkeypatch, retries=0)
    world.faults = {"/pytorch/linux-64/": fault}
    result = gpuenv("solve", *RTX_3080, "torch<2", "--channel", "pytorch")
    assert (result.code, f"{world.url}/conda/pytorch" in result.err) == (4, True), result


def test_an_index_at_a_wrong_address_is_not_an_empty_one(gpuenv, world, monkeypatch):
    results = [gpuenv(*SOLVE, "--torch-index", f"{world.url}/typo")]
    monkeypatch.setenv("PIP_INDEX_URL", f"{world.url}/typo")
    results.append(gpuenv(*SOLVE))
    assert [(result.code, f"{world.url}/typo" in result.err) for result in results] == [(4, True)] * 2, results
    assert gpuenv(*SOLVE, "--source", "conda").code == 0
