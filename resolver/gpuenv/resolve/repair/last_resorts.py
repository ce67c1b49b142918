"""When no release of a package will do beside the best releases of the named ones, earlier releases of those may."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import dataclass

from gpuenv.lock.lock import Lock
from gpuenv.model.request import Request
from gpuenv.model.versions import pin_of
from gpuenv.resolve.candidates import Candidates
from gpuenv.resolve.choose.questions import chosen_by_uv
from gpuenv.resolve.context import Context
from gpuenv.resolve.repair.outcome import Unfit
from gpuenv.resolve.repair.state import Repairs
from gpuenv.rules.eligibility import Cause


@dataclass(frozen=True)
class LastResort:
    repairs: Repairs
    """What to start again with."""
    must_have_code: tuple[str, ...] = ()
    """The packages that might escape to a release without GPU code, which is no way out."""

    def accepts(self, lock: Lock) -> bool:
        return {package.name for package in lock.gpu_packages if package.facts.has_code} >= set(self.must_have_code)


def last_resorts(unfit: Unfit, request: Request, context: Context) -> Iterator[LastResort]:
    """Yield each way to make the named packages step back. `context` has what was learnt about the unfit package."""
    package, learnt = unfit.package, context.repairs
    movable = {name for name in chosen_by_uv(request) if not pin_of(request.specifier(name))} - {package.name}
    with_code = tuple(each.name for each in learnt.expected if each.name in movable and each.facts.has_code)
    if movable and unfit.obstacle.cause in (Cause.OTHER_TORCH, Cause.OTHER_CUDA):
        # Their newest releases may pin a torch that the package does not go with.
        repairs = Repairs(must_suit=(package,))
        builds = Candidates(
            request, context.with_repairs(Repairs()), next(iter(request.frameworks()), "torch")
        ).eligible
        if {repairs.permits(build, context.targets, request.policy) for build in builds} == {True, False}:
            yield LastResort(repairs, with_code)
    # Earlier releases may not need it at all. Only kernels of their own show that they still use the GPU without it.
    users_can_move = unfit.users and set(unfit.users) <= set(with_code) and package.name not in request.names()
    if users_can_move and (exclusion := learnt.exclusions.get(package.name)) and not unfit.others:
        yield LastResort(Repairs(exclusions={package.name: exclusion}), with_code)
