"""Reading the documentation's pages, so that a test holds the code to what they say."""

import re
from pathlib import Path

DOCS = Path(__file__).parents[2] / "docs"


def page(name):
    """The text of a page, in whichever folder of docs/ it is."""
    (path,) = DOCS.rglob(name)
    return path.read_text()


def table(text, heading):
    """The rows of the table whose first column has this heading, each as a list of cells."""
    lines = re.search(rf"^\| {heading} \|.*\n\|[-|]+\n((?:\|.*\n)+)", text, re.MULTILINE)[1]
    return [[cell.strip() for cell in re.split(r"(?<!\\)\|", line)[1:-1]] for line in lines.splitlines()]


def in_backticks(text):
    return re.findall(r"`([^`]+)`", text)
