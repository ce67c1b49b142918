"""What `gpuenv revive` says of a repository's code."""

from __future__ import annotations

from collections.abc import Iterable, Sequence
from dataclasses import asdict

from gpuenv.cli.common.output import print_rows
from gpuenv.model.origin import shown
from gpuenv.project.code.values import CodeReport, Import, Use, Wanted, by_name
from gpuenv.wording import listing, shortened

_NAMES_SHOWN = 8
_LINES_SHOWN = 5


def code_json(report: CodeReport) -> dict[str, object]:
    def entries(items: Iterable[Import | Use | Wanted]) -> list[dict[str, object]]:
        return [
            {
                key: value.name.lower() if key == "need" else value
                for key, value in asdict(item).items()
                if key != "origin"
            }
            | {"file": shown(item.origin.path), "line": item.origin.line}
            for item in items
        ]

    lists = ("added", "missing", "optional", "unknown", "bounds", "broken")
    return {
        "files": report.code.files,
        "unparsed": list(map(shown, report.code.unparsed)),
        **{name: entries(getattr(report, name)) for name in lists},
    }


def print_code(report: CodeReport, *, verbose: bool) -> None:
    def joined(names: Sequence[str]) -> list[str]:
        """Return some names on one line or, with `-v`, each on its own."""
        return list(names) if verbose or not names else [", ".join(shortened(names, _NAMES_SHOWN, verbose=False))]

    def placed(name: str, item: Import | Wanted) -> str:
        return f"{name} ({item.origin})" if verbose else name

    needed = {each.module.partition(".")[0] for each in report.code.imports if each.need}
    unknown = [f"{name} ({each.origin}): gpuenv knows no package for it" for name, each in _by_top(report.unknown)]
    sections = {
        "Added": joined([placed(each.spec, each) for each in report.added]),
        "Held": [f"{use.package}{use.versions}, for {use.name} ({use.origin})" for use in report.bounds],
        "Missing": [f"{each.spec} ({each.origin}): {each.reason}" for each in report.missing],
        "Unknown": unknown,
        "Will fail": _broken(report.broken),
        "Optional": joined([placed(name, each) for name, each in _by_top(report.optional) if name not in needed]),
        "Not parsed": joined(list(map(shown, report.code.unparsed))),
    }
    rows = [
        (label * (number == 0), line)
        for label, lines in sections.items()
        for number, line in enumerate(shortened(lines, _LINES_SHOWN, verbose=verbose))
    ]
    if rows:
        print("\nFrom the code:")
        print_rows(rows, "  ")


def _by_top(imports: Sequence[Import]) -> list[tuple[str, Import]]:
    """Return the first import of each top-level module."""
    first: dict[str, Import] = {}
    for each in imports:
        first.setdefault(each.module.partition(".")[0], each)
    return list(first.items())


def _broken(uses: Sequence[Use]) -> list[str]:
    return [
        f"{name} ({listing([use.origin for use in its], 2)}) needs {its[0].package}{its[0].versions}"
        for name, its in by_name(uses).items()
    ]
