"""The day up to which releases are preferred, and what the user is told of it."""

from __future__ import annotations

from collections.abc import Iterator, Mapping
from datetime import date, timedelta

from packaging.requirements import Requirement
from packaging.version import Version

from gpuenv.lock.lock import Lock
from gpuenv.model.build import Build
from gpuenv.model.release import Release
from gpuenv.model.request import Request
from gpuenv.model.versions import pin_of
from gpuenv.project.specs.parsing import is_framework_part
from gpuenv.resolve.availability import Availability
from gpuenv.resolve.context import Context
from gpuenv.rules.recipes import recipe_for
from gpuenv.wording import listing

GRACE = timedelta(days=180)
"""The time that compiled packages take to catch up with a release of torch."""
_WITHHELD_SHOWN = 6


def released(build: Build, context: Context) -> date | None:
    """Return the day on which a build's version came out. For one that PyPI never had, it is the day of the next."""
    history = context.histories.of(build.framework)
    release = history.get(build.version)
    release = release or next((r for version, r in history.releases.items() if version > build.version), None)
    return release.date if release else None


def days_late(build: Build, request: Request, context: Context) -> int:
    """Return how long after the last day for its framework a build came out. It is 0 if there is no such day."""
    day = context.last_day(request, build.framework)
    published = day and released(build, context)
    return max((published - day).days, 0) if published and day else 0


def established_python(day: date) -> Release:
    """Return the newest Python that had been out for a year on a day, and 3.8 for any day before that one had.

    Packages have wheels for a new Python long before all their parts work on it, as with torch.compile. Since 3.8 of
    2019 there has been one each October.
    """
    return Release(3, 8 + max(day.year - 2020 - (day.month < 10), 0))


def cutoff(request: Request, context: Context) -> date | None:
    """Return the last day for what is not pinned. None if there is none, or the index gives no dates."""
    day = context.last_day(request)
    histories = map(context.histories.of, request.frameworks() or request.names()) if day else ()
    return day if any(release.date for history in histories for release in history.releases.values()) else None


def source_cutoff(name: str, torch: Build, request: Request, context: Context) -> date | None:
    """Return the last day for a package that is compiled against torch. It keeps up with a later torch."""
    day = context.last_day(request, name)
    if not day or not (published := released(torch, context)):
        return None
    return published + GRACE if published > day and not request.exclude_newer else day


def about_dates(lock: Lock, day: date | None, context: Context) -> Iterator[str]:
    request = lock.request
    if not day:
        if context.last_day(request):
            yield "The index gives no dates, so what is not pinned is of today, and may not work with old code."
        return
    versions = {p.name: p.version for p in lock.managed_by("pip")} | {s.name: s.version for s in lock.source_builds}
    unpinned = {
        name: versions[name]
        for name in request.names()
        if name in versions and not (pin_of(request.specifier(name)) or request.url(name))
    }
    if request.exclude_newer:
        releases = {name: context.histories.of(name).get(version) for name, version in unpinned.items()}
        if late := [f"{name} {r.version}" for name, r in releases.items() if r and (r.date or day) > day]:
            yield f"Published after {day}, as nothing earlier would do: {', '.join(late)}."
    elif withheld := list(_withheld(unpinned, lock, day, context)):
        yield (
            f"The project last changed on {day}, so these are not the newest: "
            f"{listing(withheld, _WITHHELD_SHOWN)}. --upgrade lifts that limit, and --upgrade NAME for one."
        )


def _withheld(versions: Mapping[str, str], lock: Lock, day: date, context: Context) -> Iterator[str]:
    """Yield the packages that the day holds back, which are those whose next allowed release is later than it."""
    request = lock.request
    wheels = Availability(request, context)
    for name, version in versions.items():
        if context.last_day(request, name) and not is_framework_part(name) and not recipe_for(name).revisions:
            newer = Requirement(f"{name}{request.specifier(name) & f'>{Version(version).public}'}")
            later = [r for r in wheels.installable(newer, lock.python) if not Version(r.version).is_prerelease]
            if later and (later[-1].date or day) > day:
                yield f"{name} {version} ({later[0].version} is out)"
