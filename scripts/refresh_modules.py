"""Write data/tables/modules.csv, the modules of each package, from the lists of the packages' own files.

Run it with the project's Python. It rewrites the rows that it reads, and keeps the others.
"""

import argparse
import csv
import re
import zipfile
from collections.abc import Iterable
from pathlib import Path

from packaging.utils import canonicalize_name, parse_wheel_filename

from gpuenv.backends.index.http import Http
from gpuenv.backends.index.modules import modules_in, newest_file, published_modules
from gpuenv.backends.index.pip_config import PipConfig
from gpuenv.backends.threads import side_by_side
from gpuenv.backends.uv.families import plain_name
from gpuenv.tables import rows, settings

TABLE = Path(__file__).parents[1] / "data/tables/modules.csv"
Row = tuple[str, str, str]


def row_of(package: str, release: object, modules: Iterable[str]) -> Row:
    """Return a package's row, without the modules that it ships by accident or that any repository might have."""
    data = settings("modules")
    kept = [module for module in modules if not re.fullmatch(data["too_common"], module.partition(".")[0])]
    # A folder that only lacks its __init__.py is the package's own, and is no namespace.
    tops = [module.partition(".")[0] for module in kept]
    own = {top for top in tops if top not in data["namespaces"]}
    return (
        package,
        str(release),
        " ".join(sorted({top if top in own else m for top, m in zip(tops, kept, strict=True)})),
    )


def from_index(package: str, http: Http) -> Row:
    file = newest_file(package, http)
    return row_of(package, file.version, published_modules(file, http)) if file else (package, "", "")


def from_folder(folder: Path) -> Iterable[Row]:
    """Yield a row for each wheel in and below a folder, the newest release of each package last."""
    for (name, release), path in sorted((parse_wheel_filename(p.name)[:2], p) for p in folder.rglob("*.whl")):
        with zipfile.ZipFile(path) as wheel:
            yield row_of(name, release.public, modules_in(wheel.namelist()))


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("packages", nargs="*", help="read these from the index")
    parser.add_argument("--all", action="store_true", help="read every package of the table from the index")
    parser.add_argument("--wheels", type=Path, action="append", default=[], help="read the wheels in this folder")
    options, http = parser.parse_args(), Http(PipConfig.load())
    table = {row["package"]: (row["package"], row["release"], row["modules"]) for row in rows("modules")}
    names = [*map(canonicalize_name, options.packages), *(table if options.all else ())]
    found = [row for folder in options.wheels for row in from_folder(folder)]
    found += side_by_side(lambda name: from_index(name, http), dict.fromkeys(names))
    for package, release, modules in found:
        if modules and not re.fullmatch(settings("modules")["not_listed"], package):
            table[plain_name(package)] = plain_name(package), release, modules
        elif package in table:
            print(f"{package}: its files show no module, so its row stays as it is")
    with TABLE.open("w", newline="") as file:
        csv.writer(file, lineterminator="\n").writerows([("package", "release", "modules"), *sorted(table.values())])


if __name__ == "__main__":
    main()
