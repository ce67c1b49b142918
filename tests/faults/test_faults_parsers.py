"""Whatever gpuenv's own parsers are given, the outcome is a result or a clear error."""

import json
import random
import re
import struct
from itertools import takewhile
from pathlib import Path

import pytest
import yaml
from hypothesis import HealthCheck, example, given, settings
from hypothesis import strategies as st

from gpuenv import api
from gpuenv.binaries.library import read_library
from gpuenv.errors import InputError
from gpuenv.lock.file import dump_yaml, read_lock
from gpuenv.model.machine.capability import GpuCode
from gpuenv.model.machine.driver import Driver
from gpuenv.rules.gpus import find_card
from gpuenv.runtime import fatbin as reader
from gpuenv.tables import rows
from tests.support.faults import SOLVE
from tests.support.gpu.binaries import fatbin, library

one_folder = settings(max_examples=150, suppress_health_check=[HealthCheck.function_scoped_fixture])
names = st.from_regex(r"(sm|compute)_[1-9][0-9]{1,2}[af]?", fullmatch=True)
groups = st.lists(st.frozensets(names, min_size=1, max_size=4), max_size=4)
CARDS = [row["name"] for row in rows("gpus")]
FORMATS = ("script", "dockerfile", "apptainer", "explicit", "requirements", "pylock", "pixi", "environment")


def damaged(data):
    """The bytes with a few spans overwritten, and perhaps cut short."""

    def apply(edits, length):
        copy = bytearray(data)
        for position, patch in edits:
            copy[position : position + len(patch)] = patch
        return bytes(copy[:length])

    patches = st.binary(min_size=1, max_size=8) | st.sampled_from([b"\xff" * 8, bytes(8)])
    edits = st.lists(st.tuples(st.integers(0, len(data)), patches), max_size=4)
    return st.builds(apply, edits, st.none() | st.integers(0, len(data)))


def scan(folder, data, *part):
    (folder / "file").write_bytes(data)
    return list(reader.fatbins(str(folder / "file"), *part))


@one_folder
@given(groups, st.binary(max_size=40))
@example([], b"")
def test_fat_binaries_are_found_between_any_padding(tmp_path, found, padding):
    assert scan(tmp_path, padding + b"".join(fatbin(" ".join(group)) + padding for group in found)) == found


@one_folder
@given(damaged(fatbin("sm_80 compute_80") + fatbin("sm_90a")), st.integers(0, 2**64), st.integers(0, 2**64))
def test_a_damaged_fat_binary_gives_only_names_that_the_rules_read(tmp_path, data, start, size):
    for found in (*scan(tmp_path, data), *scan(tmp_path, data, start, size)):
        assert set(GpuCode.of(found).names) == found


def test_nested_signatures_do_not_make_the_reader_quadratic(tmp_path, monkeypatch):
    class Counting(struct.Struct):
        reads = 0

        def unpack(self, *arguments):
            Counting.reads += 1
            return super().unpack(*arguments)

    count, entry = 500, struct.pack("<HHIQ48x", 2, 0x101, 64, 16)
    # Each entry's payload is the head of another fat binary, and every one of them ends a byte short.
    heads = (struct.pack("<IHHQ", 0xBA55ED50, 1, 16, (count - n) * 80 - 1) for n in range(count))
    monkeypatch.setattr(reader, "_ENTRY", Counting(reader._ENTRY.format))
    assert scan(tmp_path, b"".join(head + entry for head in heads) + bytes(16)) == []
    assert 0 < Counting.reads <= 2 * count


@one_folder
@given(st.data())
def test_a_damaged_library_is_read_or_named(tmp_path, data):
    whole = library("sm_86")
    table = struct.unpack_from("<Q", whole, 0x28)[0]
    head, tail = data.draw(damaged(whole[:64])).ljust(64, b"\0"), data.draw(damaged(whole[table:]))
    (tmp_path / "a.so").write_bytes(head + whole[64:table] + tail)
    try:
        outcome = read_library(tmp_path / "a.so", "a.so").code.names
    except InputError as error:
        outcome = str(error).split()[0]
    assert outcome in (["sm_86"], [], "a.so")


def outcome_of(parse, text):
    try:
        return parse(text)
    except ValueError as error:
        return str(error)


@given(st.text() | st.from_regex(r" ?[rv]?[0-9]{1,5}(\.[0-9x*]{0,4}){0,4}", fullmatch=True))
def test_a_driver_is_read_back_as_it_prints_or_is_quoted(text):
    driver = outcome_of(Driver.parse, text)
    if isinstance(driver, str):
        assert driver.startswith(f"{text!r} is not a driver")
    else:
        assert (Driver.parse(str(driver)), driver.meets(driver), driver.branch >= 100) == (driver, True, True)


@settings(max_examples=100)
@given(st.text() | st.lists(st.sampled_from(" ".join(CARDS).split()) | st.text(max_size=3)).map(" ".join))
@example("a1 " * 2000)
def test_any_gpu_name_gives_a_card_or_is_quoted(text):
    card = outcome_of(find_card, text)
    assert repr(text) in card if isinstance(card, str) else card.capability.major >= 1


@given(st.sampled_from(CARDS), st.sampled_from([str.lower, str.upper]), st.sampled_from([" ", "  ", "-", "_", "\t"]))
def test_case_and_separators_do_not_change_a_card(name, case, separator):
    assert find_card(case(f"NVIDIA {name} ").replace(" ", separator)).capability == find_card(name).capability


@pytest.fixture
def lock_text(gpuenv):
    gpuenv(*SOLVE, "torch-scatter")
    return Path("conda-lock.yml").read_text()


def read_and_use(content):
    """A lock is either refused when it is read, or serves all that the commands ask of it. Says whether it was read."""
    Path("other.yml").write_bytes(content)
    try:
        lock = api.read_lock("other.yml")
    except api.InputError:
        return False
    assert all(isinstance(lock.problems(target), list) for target in lock.targets)
    try:
        assert api.check(lock, ["RTX 3080"], driver="550.120").exit_code in (0, 1)
    except api.InputError as error:
        # Such a lock still opens, so that it can be solved again.
        if re.match("The lock (gives no hash for the source|adds .* to the build)", str(error)):
            return False
        raise
    assert all(api.render_export(lock, format, ".").text for format in FORMATS)
    _, path = api.write_outputs(lock, "again", force=True)
    assert [(p.url, p.sha256) for p in api.read_lock(path).packages] == [(p.url, p.sha256) for p in lock.packages]
    return True


def places(node):
    """Every container in a document, with each of its keys."""
    for key in list(node) if isinstance(node, dict) else range(len(node)) if isinstance(node, list) else ():
        yield node, key
        yield from places(node[key])


@one_folder
@given(st.data())
def test_a_lock_with_damaged_bytes(lock_text, data):
    read_and_use(data.draw(damaged(lock_text.encode())))


def with_one_change(text, spot, value):
    """Returns None if the lock has no spot of that number."""
    document = yaml.load(text, yaml.CSafeLoader)
    metadata = document["metadata"]["custom_metadata"]
    facts = {key: json.loads(text) for key, text in metadata.items() if text[:1] in "[{"}
    # A channel's URL has a test of its own below.
    channels = [(node, key) for node, key in places(document["metadata"]["channels"]) if key != "url"]
    spots = [*places(facts), *places(document["package"][0]), *channels]
    if spot >= len(spots):
        return None
    node, key = spots[spot]
    node.pop(key) if value is ... else node.__setitem__(key, value)
    metadata |= {key: json.dumps(fact) for key, fact in facts.items()}
    return dump_yaml(document).encode()


def test_a_lock_with_any_one_value_removed_or_of_another_kind(lock_text):
    values, seeded = [None, "", "x", -1, 1e999, [], [[]], {}, {"a": None}], random.Random(0)
    changes = ((spot, value) for spot in range(10_000) for value in (..., *seeded.sample(values, 2)))
    locks = takewhile(bool, (with_one_change(lock_text, spot, value) for spot, value in changes))
    assert set(map(read_and_use, locks)) == {True, False}


@pytest.mark.parametrize("url", [[], {}])
def test_a_lock_whose_channel_is_not_text_is_refused(lock_text, url):
    document = yaml.load(lock_text, yaml.CSafeLoader)
    document["metadata"]["channels"][0]["url"] = url
    assert not read_and_use(dump_yaml(document).encode())


def test_check_does_not_pass_a_lock_whose_source_build_has_lost_its_hash(gpuenv, lock_text):
    Path("conda-lock.yml").write_text(re.sub(r'"sha256": "\w+"', '"sha256": null', lock_text))
    assert (gpuenv("export", "script").code, gpuenv("check", "--gpu", "RTX 3080").code != 0) == (2, True)


def test_a_lock_of_great_depth(lock_text):
    Path("facts.yml").write_text(lock_text.replace("gpuenv_targets: '", "gpuenv_targets: '" + "[" * 200_000))
    with pytest.raises(InputError, match="damaged"):
        read_lock("facts.yml")
