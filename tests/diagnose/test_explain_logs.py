"""The logs in tests/logs, as they are and as terminals, launchers and editors deliver them."""

import io
import json
import re
import textwrap
import time
import tracemalloc
import zlib
from itertools import product
from pathlib import Path

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from gpuenv import tables
from gpuenv.diagnose.log import excerpts
from gpuenv.diagnose.log.explanation import explain
from gpuenv.diagnose.log.signatures import patterns, signatures

LOGS = Path(__file__).parents[1] / "logs"
DOCS = Path(__file__).parents[2] / "docs"
REPORTS = {
    name: report
    for path in sorted(LOGS.glob("*.toml"))
    for name, report in tables.tomllib.loads(path.read_text("utf-8")).items()
}
CLEAN = (LOGS / "clean.log").read_text("utf-8")
CAUSES = tables.settings("causes")
STEPS = "".join(f"step {step} loss 0.{step % 977} lr 3e-4\n" for step in range(40_000)).encode()


def read(data, gpu="RTX 4090", driver="550.120"):
    """With both flags given, this machine is never asked."""
    return explain(io.BytesIO(data), gpus=[gpu], driver=driver)


def findings_of(report, before="", dress=str.encode):
    machine = {key: report[key] for key in ("gpu", "driver") if key in report}
    return read(dress(before + report["log"]), **machine).findings


def first_cause(report, dress=str.encode):
    findings = findings_of(report, dress=dress)
    return findings[0].id if findings else None


def is_guessed(report):
    return any("This is a guess" in found.summary for found in read(report["log"].encode()).findings)


def each_line(template):
    return lambda log: "".join(f"{template.format(line)}\n" for line in log.splitlines()).encode()


def wrapped(log, width):
    lines = (textwrap.fill(line, width, break_on_hyphens=False) for line in log.splitlines())
    return "\n".join(lines)


def cut(log, width):
    return "\n".join(line[at : at + width] for line in log.splitlines() for at in range(0, len(line), width))


DRESSES = {
    "colours": lambda log: re.sub(r"\w+", "\x1b[1;31m\\g<0>\x1b[0m", log).encode(),
    "timestamps": each_line("2026-01-05T10:11:12.1234567Z {}"),
    "ranks": each_line("[rank3]: {}"),
    "srun": each_line(" 12: {}"),
    "mpi": each_line("[1,0]<stderr>:{}"),
    "compose": each_line("\x1b[36mtrainer-1  |\x1b[0m {}"),
    "buildkit": each_line("#14 37.21 {}"),
    "syslog": each_line("Jan  5 10:11:12 node7 python[411]: {}"),
    "kubernetes": each_line("2026-01-05T10:11:12.123Z stderr F {}"),
    "ray": each_line("\x1b[36m(Trainer pid=411, ip=10.0.0.7)\x1b[0m {}"),
    "word-wrap": lambda log: wrapped(log, 60).encode(),
    "word-wrap-and-ranks": lambda log: each_line("2026-01-05 10:11:12,123 [rank0]: {}")(wrapped(log, 47)),
    "word-wrap-and-unknown-prefix": lambda log: each_line("Jan 05 | job 7 of train - ERROR - {}")(wrapped(log, 47)),
    "word-wrap-in-ci": lambda log: each_line("build\tTest\t2026-01-05T10:11:12.1234567Z {}")(wrapped(log, 47)),
    "box": lambda log: each_line("│ {:<100} │")(wrapped(log, 70)),
    "hard-wrap": lambda log: cut(log, 80).encode(),
    "hard-wrap-and-hosts": lambda log: each_line("node07: {}")(cut(log, 53)),
    "crlf": lambda log: log.replace("\n", "\r\n").encode(),
    "utf-16": lambda log: log.replace("\n", "\r\n").encode("utf-16"),
    "utf-16-be": lambda log: f"\ufeff{log}".encode("utf-16-be"),
    "utf-16-without-a-mark": lambda log: log.encode("utf-16-le"),
    "utf-16-be-without-a-mark": lambda log: log.encode("utf-16-be"),
    "progress-bar": lambda log: ("\r 10%|█   | 1/9 [00:01<00:08]" * 50 + "\r" + log).encode(),
    "junk": lambda log: bytes(range(256)) * 4 + b"\n" + log.encode() + bytes(range(255, 0, -1)),
    "json-lines": lambda log: "\n".join(
        json.dumps({"log": f"{line}\n", "stream": "stderr"}) for line in log.splitlines()
    ).encode(),
    "notebook": lambda log: json.dumps({"traceback": f"\x1b[0;31m{log}\x1b[0m"}).encode(),
    "web-page": lambda log: log.replace(" ", "\N{NO-BREAK SPACE}").encode(),
}


@pytest.mark.parametrize("name", REPORTS)
def test_the_right_cause_comes_first(name, request):
    if "open" in REPORTS[name]:
        request.applymarker(pytest.mark.xfail(reason=REPORTS[name]["open"], strict=True))
    assert first_cause(REPORTS[name]) == REPORTS[name].get("cause")


@pytest.mark.parametrize("dress", DRESSES)
@pytest.mark.parametrize("name", ["curly-quotes", "a-folder-hides-vllm", "dll-in-use", "hashes-differ"])
def test_a_log_whose_words_look_like_a_form_is_read_in_every_form(name, dress):
    assert first_cause(REPORTS[name], DRESSES[dress]) == REPORTS[name]["cause"]


@pytest.mark.parametrize("dress", DRESSES)
def test_the_form_of_a_log_changes_nothing(dress):
    solved = [name for name, report in REPORTS.items() if "open" not in report]
    # The forms share the logs out, so that each log is read in a quarter of them.
    for name in (name for name in solved if zlib.crc32(name.encode()) % 4 == list(DRESSES).index(dress) % 4):
        # A guess needs its subject and its complaint on one line.
        if not (re.search("wrap|box", dress) and is_guessed(REPORTS[name])):
            assert first_cause(REPORTS[name], DRESSES[dress]) == REPORTS[name].get("cause"), name
    assert read(DRESSES[dress](CLEAN)).findings == ()


def test_a_failure_of_no_known_cause_does_not_turn_harmless_lines_into_one():
    crash = "Traceback (most recent call last):\nKeyError: 'label'\n"
    assert read((CLEAN + crash).encode()).findings == ()


def test_every_cause_has_a_log_and_a_row_in_the_manual():
    assert {report["cause"] for report in REPORTS.values() if "cause" in report} == set(CAUSES) - {"no-kernel-image"}
    assert {signature.cause for signature in signatures()} - {""} <= set(CAUSES)
    from_logs = (DOCS / "reference/causes.md").read_text("utf-8").partition("## Only from doctor")[0]
    assert set(re.findall(r"(?m)^\| `([\w-]+)`", from_logs)) == set(CAUSES)


def test_no_log_hides_another_of_its_name():
    assert sum(len(tables.tomllib.loads(path.read_text("utf-8"))) for path in LOGS.glob("*.toml")) == len(REPORTS)


def test_a_cause_explains_only_later_ones():
    order = list(CAUSES)
    for name, cause in CAUSES.items():
        assert set(cause.get("explains", ())) <= set(order[order.index(name) + 1 :]), name


def test_every_pattern_compiles_has_fixed_words_and_at_most_one_gap():
    for pattern in patterns():
        assert not pattern.regex.search(b""), pattern.source
        fewest = 1 if " ~ " in pattern.source else 3
        assert any(all(len(b"".join(phrases)) >= fewest for phrases in part) for part in pattern.parts), pattern.source
        assert pattern.source.count("...") <= 1, pattern.source
        assert not re.search(r"\([^)]*\(", pattern.source), pattern.source


@pytest.mark.parametrize("ahead", [1, 30, 70, 100, 8192, 8192 + 50])
@pytest.mark.parametrize("newline", [b"\n", b" "], ids=["lines", "one-line"])
def test_a_message_is_found_across_the_end_of_a_block(ahead, newline):
    before = STEPS[: excerpts.BLOCK - 9000] + b"." * (9000 - ahead if ahead < 8000 else 9000 + ahead - 60) + b"\n"
    log = (
        before + b"The detected CUDA version (12.2) mismatches the\nversion that was used to compile\nPyTorch (11.8).\n"
    )
    (found,) = read((log + STEPS).replace(b"\n", newline)).findings
    assert "nvcc 12.2, but torch was built with CUDA 11.8" in found.summary
    assert found.evidence[0].startswith(f"line {before.count(newline) + 1 if newline != b' ' else 1}: ")
    assert len(found.evidence[0]) < 500


def test_a_line_that_differs_from_earlier_ones_only_in_its_status_is_read():
    jobs = b"".join(b"job %d: exit code 0\n" % job for job in range(100))
    log = jobs + STEPS * 2 + b"job 7: exit code 137\n" + STEPS
    (found,) = read(log).findings
    assert found.evidence == ("line 80101: job 7: exit code 137",)


def peak_memory(data):
    log = io.BytesIO(data + b" CUDA out of memory")
    tracemalloc.start()
    try:
        assert explain(log).findings[0].id == "gpu-out-of-memory"
        return tracemalloc.get_traced_memory()[1]
    finally:
        tracemalloc.stop()


def test_memory_does_not_grow_with_the_log():
    small, large = (peak_memory(b"7" * excerpts.BLOCK * blocks) for blocks in (4, 16))
    assert large < small + excerpts.BLOCK


def test_one_word_lines_are_not_all_held_at_once():
    words = (bytes(word) + b"\n" for word in product(b"ghijklmnopqrstuvwxyz", repeat=4))
    assert peak_memory(b"".join(words)) < 45 * 10**6


WORDS = sorted({word.encode() for report in REPORTS.values() for word in report["log"].split()})
LINES = sorted({line.encode() + b"\n" for report in REPORTS.values() for line in report["log"].splitlines()})
PIECES = st.one_of(
    st.binary(max_size=30),
    st.sampled_from(LINES),
    st.sampled_from(LINES).flatmap(lambda line: st.integers(0, len(line)).map(lambda end: line[:end])),
    st.sampled_from(WORDS),
    st.sampled_from([b" ", b"\n", b"\r", b"\0", b"[", b"(", b"|", b"\x1b[", b"\\n", b"{", b"0", b"9.", b"://", b"sm_"]),
    st.integers(0, 10**6).map(lambda number: b"%d" % number),
)


@settings(max_examples=150)
@given(st.lists(st.tuples(PIECES, st.sampled_from([1, 1, 1, 2, 200])), max_size=12))
def test_any_bytes_give_a_result_in_bounded_time(pieces):
    data = b"".join(piece * times for piece, times in pieces)
    start = time.process_time()
    explanation = read(data)
    # Far above the usual milliseconds: this catches a pattern that runs away, and measures nothing.
    assert time.process_time() - start < 5
    for found in explanation.findings:
        assert found.id in CAUSES
        assert 1 <= len(found.evidence) <= 3
        assert all(line.isprintable() and len(line) < 2000 for line in found.evidence)
