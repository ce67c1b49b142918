"""pip's requirements files, through pip's own line parser. They also hold what `conda list` prints."""

from __future__ import annotations

import re
from collections.abc import Iterable
from functools import partial
from pathlib import Path
from urllib.parse import unquote

from gpuenv.model.origin import Origin
from gpuenv.project.formats.entries import add_pip
from gpuenv.project.scan import Kind, Scan, beside

REMOTE_FILE = "download it, and give it to --from as well"
_HEADINGS = re.compile(r"@EXPLICIT|Package\s+Version.*|-{3,}(\s+-+)+")
# Options that say how to build a package, which pip no longer takes in a file.
_RETIRED = re.compile(r"""\s--(?:global|install|build)-option[= ]("[^"]*"|'[^']*'|\S+)|\s--no-(?:deps|cache-dir)\b""")


def read_requirements(scan: Scan, text: str, path: Path, kind: Kind = Kind.PIP) -> None:
    add_lines(scan, enumerate(text.splitlines(), 1), path, kind)


def add_lines(scan: Scan, lines: Iterable[tuple[int, str]], path: Path, kind: Kind = Kind.PIP) -> None:
    # pip's `parse_requirements` would fetch included URLs, expand variables and lose the lines of options.
    from pip._internal.req.req_file import ignore_comments, join_lines

    for number, text in ignore_comments(join_lines((number, line.rstrip()) for number, line in lines)):
        if not _HEADINGS.fullmatch(text):
            add_line(scan, text, Origin(path, number), kind)


def add_line(scan: Scan, text: str, origin: Origin, kind: Kind = Kind.PIP) -> None:
    from pip._internal.req.req_file import OptionParsingError, get_line_parser

    text = _RETIRED.sub("", " " + " ".join(text.split())).strip()
    if not re.search(r"(^| )-", text):
        if text:
            add_pip(scan, text, origin, kind)
        return
    try:
        requirement, options = get_line_parser(None)(text)
    except (OptionParsingError, AttributeError) as error:
        # Without a finder, pip's parser cannot store --no-binary and --only-binary.
        if not re.match("--(no|only)-binary", text):
            cause = str(error).strip().rpartition("error: ")[2]
            raise origin.error(f"{text[:80]!r} is not a line of a requirements file: {cause}.") from None
        scan.add(Kind.UNUSED, text, origin, "gpuenv takes a wheel wherever a release has one")
        return
    # Whatever its name, what is editable is no package of an index.
    editables = [entry if re.search(r"[/\\:@]|^[.$~]", entry) else f"./{entry}" for entry in options.editables]
    for entry in filter(None, (requirement, *editables)):
        add_pip(scan, entry.strip(), origin, kind)
    for names, role in ((options.requirements, kind), (options.constraints, Kind.CONSTRAINT)):
        for name in names:
            if name.startswith("file:"):
                # conda once needed this for a file beside the environment's.
                name = unquote(re.sub("^file:(//)?", "", name))
            elif "://" in name:
                scan.add(Kind.UNUSED, name, origin, REMOTE_FILE)
                continue
            scan.read(partial(read_requirements, kind=role), beside(origin, name), origin, role)
    for url in filter(None, (options.index_url, *options.extra_index_urls)):
        scan.add(Kind.INDEX, url, origin)
    for url in options.find_links:
        scan.add(Kind.LINKS, url, origin)
