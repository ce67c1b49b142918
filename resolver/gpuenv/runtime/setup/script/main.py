"""What an exported setup.sh does once the environment has a Python: the counterpart of `install` and `verify`.

It runs in a scratch folder that holds these scripts, the lock, and plan.json, from export/setup_script/plan.py.
"""

import argparse
import json
import os
import re
import shutil
import sys
from pathlib import Path
from typing import Any, Dict, List

from ...layout import installed_code
from ...location import is_relocated, relocation_message
from ...probe import report
from ...probe.coverage import listed, missing_from
from ...probe.runner import TIMEOUT_SECONDS, framework_settings, watch_probe
from .. import activation
from ..carry import CannotCarry
from ..contents import canonical_name
from ..stack_flag import clear_executable_stacks
from ..switch import prepare_slot, switch_to
from .addons import build_addons, built_addons
from .support import BAD_INPUT, EXTERNAL, NO, PREFIX, RECORDS, active_variables, command_for, stop, tell
from .wheels import install_wheels

Plan = Dict[str, Any]
SITE = activation.site_packages()


def list_records(distributions: List[str]) -> None:
    """setup.sh makes the environment anew once one of these is gone: pip or conda has replaced a locked package."""
    wanted = set(map(canonical_name, distributions))
    records = [path for path in SITE.glob("*.*-info") if canonical_name(path.name.partition("-")[0]) in wanted]
    lines = (f"{path.relative_to(PREFIX)}\n" for path in sorted([*records, *PREFIX.glob("conda-meta/*.json")]))
    RECORDS.mkdir(parents=True, exist_ok=True)
    (RECORDS / "installed.txt").write_bytes(os.fsencode("".join(lines)))


def fill(plan: Plan, options: argparse.Namespace) -> None:
    # A source distribution is built by the environment's compilers.
    activation.write_entry(PREFIX)
    if plan["wheels"]:
        tell(f"Installing {len(plan['wheels'])} wheels")
        install_wheels(plan["wheels"], "--require-hashes", glibc=plan["glibc"])
    if plan["from_git"]:
        tell("Installing the packages from git")
        install_wheels(plan["from_git"])
    tell("Checking the installed libraries")
    clear_executable_stacks(PREFIX)
    list_records([*plan["frameworks"], *(re.split("[ =]", line)[0] for line in plan["wheels"] + plan["from_git"])])


def local_targets(plan: Plan, options: argparse.Namespace) -> List[Dict[str, Any]]:
    known = plan["capabilities"]
    return [dict(known[capability], gpu=gpu) for capability, gpu in dict(options.gpu).items() if capability in known]


def joint_arch_list(lists: List[str]) -> str:
    entries = {entry for value in lists for entry in value.split(";") if entry}
    ordered = sorted(entries, key=lambda entry: float(entry.partition("+")[0]))
    return ";".join(entry for entry in ordered if entry + "+PTX" not in entries)


def finish(plan: Plan, options: argparse.Namespace) -> None:
    """The steps that depend on this machine's GPUs, and so are repeated for an environment that is reused."""
    local = local_targets(plan, options)
    coverage = dict(plan["probe"], targets=plan["probe"]["targets"] + local)
    for framework in plan["frameworks"]:
        code = installed_code(framework, str(SITE))
        missing = missing_from(code, coverage)
        if missing:
            stop(NO, f"The real {framework} differs from the lock: it holds {listed(code)}, none for the {missing}.")
    archs = joint_arch_list([plan["arch_list"], *(target["arch_list"] for target in local)])
    prepare_slot(PREFIX, Path(options.link))
    activation.prepare(PREFIX, plan["cuda"], archs, *plan["frameworks"])
    build_addons(plan, dict(options.source), coverage, archs, Path(options.cache))
    shutil.copyfile("conda-lock.yml", str(RECORDS / "conda-lock.yml"))


def switch(plan: Plan, options: argparse.Namespace) -> None:
    try:
        for note in switch_to(PREFIX, Path(options.link), afresh=options.force):
            tell(note)
    except CannotCarry as error:
        stop(BAD_INPUT, str(error))


def verify(plan: Plan, options: argparse.Namespace) -> None:
    if is_relocated(Path(options.link)):
        stop(BAD_INPUT, relocation_message(Path(options.link), options.again))
    variables, built = active_variables(), built_addons()
    settings = dict(
        plan["probe"],
        targets=local_targets(plan, options) or plan["probe"]["targets"],
        addons=[dict(addon, distribution=built.get(addon["name"], addon["name"])) for addon in plan["probe"]["addons"]],
        arch_list=variables.get("TORCH_CUDA_ARCH_LIST"),
        compile_only=options.compile_only,
        gpu_expected=options.gpu_expected,
        gpu_count=len(options.gpu),
    )
    checks: List[report.Outcome] = []
    tell("Verifying")
    for own in framework_settings(settings, plan["frameworks"], options.driver, options.why_no_gpu):
        checks += watch_probe(command_for("probe.main"), Path(), variables, own, TIMEOUT_SECONDS, lambda _: None)[0]
    print(report.describe(checks, f"{options.again} --verify"))
    sys.exit(report.exit_code(checks, options.compile_only))


def main() -> None:
    steps = {step.__name__: step for step in (fill, finish, switch, verify)}
    parser = argparse.ArgumentParser()
    parser.add_argument("step", choices=steps)
    parser.add_argument("--gpu", nargs=2, action="append", default=[], metavar=("CAPABILITY", "LABEL"))
    parser.add_argument("--source", nargs=2, action="append", default=[], metavar=("NAME", "PATH"))
    for name in ("--cache", "--driver", "--why-no-gpu", "--again", "--link"):
        parser.add_argument(name, default="")
    for name in ("--compile-only", "--gpu-expected", "--force"):
        parser.add_argument(name, action="store_true")
    options = parser.parse_args()
    try:
        steps[options.step](json.loads(Path("plan.json").read_text()), options)
    except OSError as error:
        stop(EXTERNAL, str(error))
    except KeyboardInterrupt:
        sys.exit(130)
