"""One owner for each file, where conda and the wheels have the same package under different names."""

from __future__ import annotations

from collections.abc import Collection, Iterator, Mapping
from dataclasses import replace

from packaging.requirements import Requirement

from gpuenv.backends.problems import Unsatisfiable
from gpuenv.backends.uv.families import families, plain_name, stands_in
from gpuenv.backends.uv.resolving import Resolved
from gpuenv.model.addition import Addition
from gpuenv.model.outcome import Conflict, Failure


def with_conda_stand_ins(wheels: Mapping[str, Resolved], from_conda: Collection[str]) -> dict[str, Resolved]:
    """Return uv's answer with the wheels marked that a conda package stands in for. `from_conda` has PyPI names.

    Raises Unsatisfiable if a wheel would overwrite a conda package that does not do for it.
    """
    answer = dict(wheels)
    for name in (name for name, found in wheels.items() if name not in from_conda and not found.replaced_by):
        for other in from_conda:
            # conda has a family under its plain name, with a build for each CUDA.
            if stands_in(other, name) or (other in families() and plain_name(name) == other):
                answer[name] = replace(wheels[name], replaced_by=other)
            elif stands_in(name, other) and wheels[name].entry:
                raise Unsatisfiable(Conflict(failure=Failure.SHARED_FILES, names=frozenset((name, other))))
    return answer


def stand_in_additions(wheels: Mapping[str, Resolved]) -> Iterator[Addition]:
    """Yield an addition for each package that stands in for another, which says why."""
    for name, found in wheels.items():
        if other := found.replaced_by:
            users = [user for user in found.needed_by if not wheels.get(user, found).replaced_by]
            what = f"{name}, which {users[0]} needs" if users else name
            is_member = name in families() and plain_name(other) == name
            reason = "it is the build for this CUDA" if is_member else "the two write the same files"
            yield Addition(Requirement(other), f"in place of {what}: {reason}", "stand-in")
