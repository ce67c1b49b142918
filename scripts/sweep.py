"""Really solve `torch` for every compute capability under every driver branch, and check each answer.

The check restates the rules from the raw tables and shares no code with gpuenv.compat, so that it can disagree.
A lock must run on its target. A refusal must be true: no published build may run there.
"""

import argparse
import itertools
import sys
from collections import Counter

from gpuenv.host.fleet import select_fleet
from gpuenv.model.build import Build
from gpuenv.progress import SILENT
from gpuenv.project.specs.parsing import parse_request
from gpuenv.resolve.context import Context
from gpuenv.resolve.previous import PreviousLock
from gpuenv.resolve.refusals.refusal import Refusal
from gpuenv.resolve.solver import solve_in
from gpuenv.tables import rows, settings


def numbers(text: object) -> tuple[int, ...]:
    return tuple(map(int, str(text).split(".")))


def driver_knows(gpu: str, branch: int) -> bool:
    first = next(row for row in rows("toolkits") if gpu.replace(".", "") in row["targets"].split())
    family = [entry for entry in settings("cuda")["generations"] if numbers(entry["from"]) <= numbers(gpu)][-1]
    return numbers(first["driver"])[0] <= branch <= int(family.get("last_driver", branch))


def has_code(build: Build, gpu: str) -> bool:
    major, minor = numbers(gpu)
    jetson = settings("cuda")["jetson"]
    lower = [f"{major}.{m}" for m in range(minor)] if gpu not in jetson else []
    return any(f"sm_{name.replace('.', '')}" in build.code.names for name in {gpu, *set(lower) - set(jetson)})


def cudnn_supports(build: Build, gpu: str) -> bool:
    table = [row for row in rows("cudnn") if int(row["cuda"]) == build.cuda.major]
    if build.cudnn:
        version = numbers(build.cudnn)
        own = [row for row in table if numbers(row["from"]) <= version][-1]
        later = [row for row in table if version < numbers(row["from"]) < (version[0] + 1,)]
        table = [own, *later] if build.cudnn_is_floor else [own]
    return any(numbers(row["lowest"]) <= numbers(gpu) <= numbers(row["highest"] or gpu) for row in table)


def runs(build: Build, cuda: object, gpu: str, branch: int) -> bool:
    toolkit = next(row for row in rows("toolkits") if row["cuda"] == str(cuda))
    floor = numbers(toolkit["floor"] or toolkit["driver"])[0]
    return driver_knows(gpu, branch) and floor <= branch and has_code(build, gpu) and cudnn_supports(build, gpu)


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--capability", action="append", help="sweep only this one, such as 8.6; repeatable")
    known = {f"{name[:-1]}.{name[-1]}" for row in rows("toolkits") for name in row["targets"].split()}
    gpus = parser.parse_args().capability or sorted(known, key=numbers)

    request = parse_request()
    context = Context(request, select_fleet(gpus[:1]), "rattler", False, SILENT, PreviousLock())
    published = context.published("torch", request)
    tally: Counter[str] = Counter()
    for gpu in gpus:
        answers = []
        for branch in (int(row["branch"]) for row in rows("drivers")):
            try:
                lock = solve_in(context.for_fleet(select_fleet([gpu], driver=str(branch))), request).lock
                answer, kind, right = str(lock.builds[0]), "locks", runs(lock.builds[0], lock.cuda, gpu, branch)
            except Refusal:
                answer, kind = "refused", "refusals"
                right = not any(runs(build, build.cuda, gpu, branch) for build in published)
            tally[kind if right else "wrong"] += 1
            answers.append((branch, answer if right else f"WRONG: {answer}"))
        for answer, group in itertools.groupby(answers, key=lambda pair: pair[1]):
            branches = [branch for branch, _ in group]
            print(f"{gpu:>4}  {branches[0]}-{branches[-1]}  {answer}", flush=True)
    print(f"{tally.total()} answers: {tally['locks']} locks, {tally['refusals']} true refusals, {tally['wrong']} wrong")
    return 1 if tally["wrong"] else 0


if __name__ == "__main__":
    sys.exit(main())
