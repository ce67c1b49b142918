"""An offer for a project is solved without its pins, and then stated as a change to the command that was given."""

from __future__ import annotations

from dataclasses import replace

from gpuenv.model.brief import Brief
from gpuenv.model.names import spec_name
from gpuenv.model.request import Request, name_of

_OPTIONS = ("python", "cuda", "nvcc", "source", "channels", "torch_index", "allow_ptx_jit", "strict_driver")


def restated(brief: Brief, before: Request, after: Request) -> Brief | None:
    """Return the brief with all that tells `after` from `before`, and with `--relax` to fit the pins to it.

    Returns None if only an edit of the project's files could say that, since no flag leaves out one of their lines.
    """
    given = brief.given
    gone = set(before.names()) - set(after.names())
    gone_from_conda = set(map(spec_name, before.conda)) - set(map(spec_name, after.conda))
    if (gone & before.origins.keys()) or not gone_from_conda <= set(map(spec_name, given.conda)):
        return None
    options = {
        key: getattr(after, key) for key in (*_OPTIONS, "no_gpu_check") if getattr(after, key) != getattr(before, key)
    }
    changed = {
        name for name in after.names() if name not in before.names() or after.specifier(name) != before.specifier(name)
    }
    # Where a line of the project only has to give way, --relax sees to that.
    stated = [
        r for r in after.requirements if name_of(r) in changed and (r.specifier or name_of(r) not in before.origins)
    ]
    kept = given.without_names(gone | changed)
    conda = tuple(spec for spec in given.conda if spec_name(spec) not in gone_from_conda)
    given = replace(kept, requirements=(*stated, *kept.requirements), conda=conda, **options)
    return replace(brief, given=given, relax=True)
