"""Refusing a source archive that would write outside its own folder."""

import tarfile
from pathlib import Path, PurePosixPath

from ...errors import Exit, SetupError


def check_archive(path: Path) -> None:
    """Raise for a member that leads outside the folder. Before Python 3.14, unpacking would follow it."""
    if not path.is_file() or not tarfile.is_tarfile(str(path)):
        return
    try:
        with tarfile.open(str(path)) as tar:
            members = tar.getmembers()
    except (tarfile.TarError, EOFError) as error:
        raise SetupError(Exit.BAD_INPUT, f"{path} is a damaged archive: {error}.") from error
    links = {PurePosixPath(member.name) for member in members if member.issym()}
    for member in members:
        for name in map(PurePosixPath, [member.name, member.linkname][: 1 + member.islnk()]):
            through_link = links & {*name.parents, *([] if member.issym() else [name])}
            if name.is_absolute() or ".." in name.parts or through_link:
                raise SetupError(
                    Exit.BAD_INPUT,
                    f"{path.name} would unpack {member.name} outside its own folder, so it was not built.",
                )
