"""What gpuenv adds to a request, and why."""

from __future__ import annotations

from collections.abc import Container, Iterable, Sequence
from dataclasses import dataclass, replace
from typing import Literal

from packaging.requirements import Requirement

from gpuenv.model.build import FRAMEWORKS
from gpuenv.model.request import Request, name_of


@dataclass(frozen=True)
class Addition:
    requirement: Requirement
    reason: str
    """A clause, such as "flax needs it"."""
    kind: Literal["needed", "default", "presumed", "compiled", "bound", "library", "stand-in"] = "needed"
    """`default` and `presumed` are a torch that is there because no framework is named; only `default` gives way to the
    named packages. `compiled` is built against torch, and a `bound` only limits a package that is there anyway.
    A `library` is what a GPU package links or opens. A `stand-in` takes the place of another package,
    and its reason is a phrase that says of which."""

    @property
    def name(self) -> str:
        return name_of(self.requirement)


def with_additions(request: Request, additions: Iterable[Addition]) -> Request:
    """Return all that has to be solved: the request, followed by the packages that were added to it."""
    added = [addition for addition in additions if addition.kind not in ("bound", "library")]
    names = {addition.name for addition in added}
    # A constraint on a package binds once the package is there.
    binding = [constraint for constraint in request.constraints if name_of(constraint) in names]
    return replace(
        request,
        requirements=tuple(dict.fromkeys((*request.requirements, *(each.requirement for each in added), *binding))),
        constraints=tuple(constraint for constraint in request.constraints if constraint not in binding),
        from_source=(*request.from_source, *(each.name for each in added if each.kind == "compiled")),
    )


def without_additions(changed: Request, asked: Request, additions: Sequence[Addition]) -> Request:
    """Undo `with_additions` on a request that has been changed since. A framework stays if it has gained a version."""
    added = {addition.name for addition in additions} - set(asked.names())
    added -= {name for name in FRAMEWORKS if changed.specifier(name)}
    plain = changed.without_names(added)
    return replace(plain, from_source=tuple(name for name in plain.from_source if name in asked.from_source))


def needed_by(users: Iterable[str], name: str, version: str | None = None, named: Container[str] = ()) -> Addition:
    """Return the addition of a package that others depend on. Its reason names one of them, a `named` one if it can."""
    user = min(users, key=lambda user: (user not in named, user), default="another package")
    return Addition(Requirement(f"{name}=={version}" if version else name), f"{user} needs it")
