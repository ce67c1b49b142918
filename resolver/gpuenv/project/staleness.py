"""Whether a project's files still ask for what they did when its lock was solved."""

from gpuenv.errors import InputError
from gpuenv.lock.lock import Lock
from gpuenv.model.origin import shown


def staleness(lock: Lock) -> tuple[str, ...] | None:
    """Return a sentence for each file that has changed, or None if the lock has no project files here."""
    if not lock.brief or not any(path.exists() for path in lock.brief.digests):
        return None
    from gpuenv.project.project import OF_ALL_FILES, project_of, read_project

    then = lock.brief.digests
    is_of_all = any(digest.startswith(OF_ALL_FILES) for digest in then.values())
    try:
        now = (project_of(lock.brief) if is_of_all else read_project(lock.brief.paths, lists_only=True)).digests()
    except InputError as error:
        return (str(error),)
    return tuple(
        f"{shown(path)} {'is new' if path not in then else 'has changed' if path.exists() else 'is gone'}."
        for path in sorted(then.keys() | now.keys())
        if then.get(path) != now.get(path)
    )
