"""The links in the documentation lead somewhere, and its gpuenv commands are ones that the command line accepts."""

import re
import shlex
from pathlib import Path

import pytest
import typer

from gpuenv import cli
from gpuenv.cli.locks.solve import with_optional_values

ROOT = Path(__file__).parents[1]
PAGES = sorted([ROOT / "README.md", *(ROOT / "docs").rglob("*.md")])
BLOCK = re.compile(r"^ *```(\w*)\n(.*?)^ *```$", re.DOTALL | re.MULTILINE)
GPUENV = re.compile(r"(?:^|[|;&] |=\S+ |\bscripts/|^srun .*? )gpuenv (.*)")
each_page = pytest.mark.parametrize("page", PAGES, ids=lambda page: str(page.relative_to(ROOT)))


def prose(page):
    return BLOCK.sub("", page.read_text("utf-8"))


def anchors(page):
    """Return the anchors that GitHub gives a page's headings."""
    headings = re.findall(r"(?m)^#+ (.*)", prose(page))
    return {re.sub(r"[^\w -]", "", heading.lower()).replace(" ", "-") for heading in headings}


def links(page):
    """Return the file and the anchor of each relative link."""
    targets = [target.partition("#") for target in re.findall(r"\]\((?!\w+:)([^)]+)\)", prose(page))]
    return [((page.parent / path).resolve() if path else page, anchor) for path, _, anchor in targets]


def broken_links(page):
    return [
        (path, anchor) for path, anchor in links(page) if not path.exists() or (anchor and anchor not in anchors(path))
    ]


def commands(page):
    """Return the arguments of each gpuenv command in a page: those typed, those in backticks and those in output."""
    text = page.read_text("utf-8")
    lines = re.findall(r"`([^`]+)`", re.sub(r"```\w*", "", text))
    for language, block in BLOCK.findall(text):
        lines += re.findall(r"(?m)^(?:\$ |  (?=gpuenv ))(.*)", block) if language == "console" else block.splitlines()
    found = [match[1] for line in lines if (match := GPUENV.search(" ".join(line.split())))]
    # What follows a pipe or a redirection is not gpuenv's, and a synopsis has brackets around what is optional.
    found = [re.sub(r"(?<= )\[([^]]*)\](\.\.\.)?", r"\1", re.split(r" (?:2>&1|\\?[|>]) ", line)[0]) for line in found]
    return [words for line in found if (words := shlex.split(line, comments=True))[0] != "COMMAND"]


def complaint(words):
    """Return why the command line rejects these arguments, or None. A command that stands alone is only being named."""
    name, *arguments = with_optional_values(words) if words[0] == "solve" else words
    if name not in (*cli.COMMANDS, "--completion"):
        return None if words == ["--help"] else f"no command {name}"
    if name == "--completion":
        command, arguments = typer.main.get_command(cli._app([])), words
    else:
        command = typer.main.get_command(cli._app([name])).commands[name]
    try:
        if arguments:
            command.make_context(name, arguments)
    except typer.TyperException as error:
        return error.format_message()
    return None


@each_page
def test_every_link_and_anchor_resolves(page):
    assert broken_links(page) == []


@each_page
def test_every_command_parses(page):
    assert {shlex.join(words): why for words in commands(page) if (why := complaint(words))} == {}


def test_the_readme_leads_to_every_page():
    assert set(PAGES) - {path for path, _ in links(ROOT / "README.md")} == {ROOT / "README.md"}


def test_faults_in_a_page_are_found(tmp_path):
    page = tmp_path / "page.md"
    page.write_text(
        "# A title\n[a](#a-title) [b](#gone) [c](gone.md) `gpuenv mend` and `gpuenv check --gpu T4`\n"
        "```console\n$ cat log | gpuenv explain --gone\n  gpuenv solve --python\n```\n"
        "```sh\nA=1 gpuenv install a b\ngpuenv detect --json > host.json  # fine\n```\n"
    )
    assert broken_links(page) == [(page, "gone"), (tmp_path / "gone.md", "")]
    assert [words[0] for words in commands(page) if complaint(words)] == ["mend", "explain", "solve", "install"]
