"""The steps of an exported setup.sh that run under the environment's Python.

They run in a scratch folder that holds these scripts, the lock, and plan.json, which export/setup_script/script.py
writes.
"""

import argparse
import json
import sys
from functools import lru_cache, partial
from pathlib import Path
from typing import Any, Dict, List

from ...errors import Exit, SetupError
from ...launch import active_variables, output_of
from ...location import BUILT, EDITABLE, UNBUILT, is_relocated, read_record, relocation_message, write_record
from ...probe.runner import TIMEOUT_SECONDS, run_probes
from ..changes.exchange import undo_unfinished
from ..finish import Finisher
from ..sources.git_checkouts import fill_empty_packages
from .wheels import install_wheels

Plan = Dict[str, Any]
PREFIX = Path(sys.prefix).resolve()


def tell(text: str) -> None:
    print(text, file=sys.stderr, flush=True)


tell_once = lru_cache(maxsize=1)(tell)
"""Tell a text, unless it is the one that was last told in this way."""


def ignore(text: str) -> None:
    """Drop a detail, since setup.sh has no -v."""


def local_targets(plan: Plan, options: argparse.Namespace) -> List[Dict[str, Any]]:
    """Return this machine's GPUs as targets of the probe."""
    known = plan["capabilities"]
    return [dict(known[capability], gpu=gpu) for capability, gpu in dict(options.gpu).items() if capability in known]


def joint_arch_list(lists: List[str]) -> str:
    """Join several values of TORCH_CUDA_ARCH_LIST."""
    entries = {entry for value in lists for entry in value.split(";") if entry}
    ordered = sorted(entries, key=lambda entry: float(entry.partition("+")[0]))
    return ";".join(entry for entry in ordered if entry + "+PTX" not in entries)


def _finisher(plan: Plan, options: argparse.Namespace) -> Finisher:
    """Return a Finisher for the lock's targets and this machine's GPUs together."""
    local = local_targets(plan, options)
    arch_list = joint_arch_list([plan["arch_list"], *(target["arch_list"] for target in local)])
    probe = dict(plan["probe"], targets=plan["probe"]["targets"] + local)
    sources = {name: Path(path) for name, path in options.source}
    keys = {name: key for name, key in plan["bundled"].items() if name not in sources}
    recipes = [dict(each, key=keys[each["name"]]) if each["name"] in keys else each for each in plan["source_builds"]]
    sources.update(dict.fromkeys(keys, Path(options.cache)))
    plan = dict(plan, arch_list=arch_list, probe=probe, source_builds=recipes)
    return Finisher(plan, sources, Path(options.cache), tell, ignore, lambda text, _: tell_once(text))


def reusable(plan: Plan, options: argparse.Namespace) -> None:
    """Exit with 0 if this environment can stay as the lock's."""
    undo_unfinished(PREFIX)
    finisher = _finisher(plan, options)
    sys.exit(0 if finisher.matches_current(Path(options.link)) and finisher.is_intact(PREFIX) else Exit.NO)


def read_only(plan: Plan, options: argparse.Namespace) -> None:
    _finisher(plan, options).require_current(Path(options.link))
    tell("The packages are installed already.")


def wheels(plan: Plan, options: argparse.Namespace) -> None:
    if plan["wheels"]:
        tell(f"Installing {len(plan['wheels'])} wheels")
        install_wheels(PREFIX, plan["wheels"], plan["build_requires"], "--require-hashes", glibc=plan["glibc"])
    if plan["from_git"]:
        tell("Installing the packages from git")
        install_wheels(PREFIX, plan["from_git"], plan["build_requires"])
        fill_empty_packages(PREFIX, dict(line.split(" @ ") for line in plan["from_git"]), _check_out)
    fill_empty_packages(PREFIX, plan["bundled_checkouts"], partial(_unpack_checkout, Path(options.cache)))


def _unpack_checkout(unpacked: Path, repository: str, commit: str, folder: Path) -> None:
    failed, output = output_of(["tar", "--no-same-owner", "-xf", f"{unpacked}/git/{folder.name}.tar"], cwd=str(folder))
    if failed:
        raise SetupError(Exit.EXTERNAL, f"Cannot unpack the checkout of {repository}. tar said:\n{output}")


def _check_out(repository: str, commit: str, folder: Path) -> None:
    for arguments in (
        ["clone", "--no-checkout", "--", repository, "."],
        ["fetch", "origin", commit],
        ["checkout", commit],
    ):
        failed, output = output_of(["git", *arguments], cwd=str(folder))
        if failed and arguments[0] != "fetch":
            raise SetupError(Exit.EXTERNAL, f"Cannot fetch {repository}. git said:\n{output}")


def finish(plan: Plan, options: argparse.Namespace) -> None:
    lock_text = Path("conda-lock.yml").read_text(encoding="utf-8")
    for note in _finisher(plan, options).finish_slot(PREFIX, Path(options.link), lock_text, options.force):
        tell(note)


def add_builds(plan: Plan, options: argparse.Namespace) -> None:
    """Add source builds to this environment, and keep its records of those that it has."""
    earlier = {PREFIX / path: read_record(PREFIX / path) for path in (BUILT, EDITABLE, UNBUILT)}
    _finisher(plan, options).finish_prefix(PREFIX, Path("conda-lock.yml").read_text(encoding="utf-8"), with_builds=True)
    for path in filter(earlier.get, earlier):
        write_record(path, json.dumps({**earlier[path], **read_record(path)}))


def _without_builds(plan: Plan, names: List[str]) -> Plan:
    def others(entries: List[Dict[str, Any]]) -> List[Dict[str, Any]]:
        return [entry for entry in entries if entry["name"] not in names]

    probe = dict(plan["probe"], addons=others(plan["probe"]["addons"]))
    return dict(plan, source_builds=others(plan["source_builds"]), probe=probe)


def verify(plan: Plan, options: argparse.Namespace) -> None:
    if is_relocated(Path(options.link)):
        raise SetupError(Exit.BAD_INPUT, relocation_message(Path(options.link), options.again))
    built = read_record(PREFIX / BUILT)
    settings = dict(
        plan["probe"],
        frameworks=plan["frameworks"],
        packages=plan["gpu_packages"],
        targets=local_targets(plan, options) or plan["probe"]["targets"],
        addons=[dict(addon, distribution=built.get(addon["name"], addon["name"])) for addon in plan["probe"]["addons"]],
        compile_only=options.compile_only,
        driver=options.driver,
        why_no_gpu=options.why_no_gpu,
        gpu_expected=options.gpu_expected,
        gpu_count=len(options.gpu),
    )
    tell("Verifying")
    report = run_probes(PREFIX / "bin/python", active_variables(PREFIX), settings, TIMEOUT_SECONDS, ignore, ignore)
    print(report.describe(f"{options.again} --verify"))
    sys.exit(report.exit_code)


def main() -> None:
    steps = {step.__name__: step for step in (reusable, read_only, wheels, finish, add_builds, verify)}
    parser = argparse.ArgumentParser()
    parser.add_argument("step", choices=steps)
    parser.add_argument("--gpu", nargs=2, action="append", default=[], metavar=("CAPABILITY", "LABEL"))
    parser.add_argument("--source", nargs=2, action="append", default=[], metavar=("NAME", "PATH"))
    parser.add_argument("--leave-out", action="append", default=[], metavar="NAME")
    for name in ("--cache", "--driver", "--why-no-gpu", "--again", "--link"):
        parser.add_argument(name, default="")
    for name in ("--compile-only", "--gpu-expected", "--force"):
        parser.add_argument(name, action="store_true")
    options = parser.parse_args()
    try:
        steps[options.step](_without_builds(json.loads(Path("plan.json").read_text()), options.leave_out), options)
    except (SetupError, OSError) as error:
        tell(f"error: {error}")
        sys.exit(error.exit_code if isinstance(error, SetupError) else Exit.EXTERNAL)
    except KeyboardInterrupt:
        sys.exit(130)
