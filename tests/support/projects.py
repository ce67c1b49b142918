"""Writing a project's files into the working folder, and reading them into a request."""

from pathlib import Path

from gpuenv.project.interpret.lines import drafts_of
from gpuenv.project.project import read_project
from gpuenv.project.specs.parsing import parse_request


def write(files, encoding="utf-8", newline="\n"):
    for name, text in ({"requirements.txt": files} if isinstance(files, str) else files).items():
        Path(name).parent.mkdir(parents=True, exist_ok=True)
        Path(name).write_text(text, encoding, newline=newline)


def intent_of(*arguments, **options):
    return next(drafts_of(*arguments, **options))


def read(files, *specs, sources=False, path=".", platform="linux-64", **flags):
    write(files)
    given = parse_request(specs, partial=True, **flags)
    return intent_of(read_project([Path(path)], groups=given.groups), given, platform, project_sources=sources)


def asked(draft):
    return " ".join(draft.request.args())


def environment(*lines):
    return {"environment.yml": "dependencies:\n" + "".join(f"  - {line}\n" for line in lines)}


def docker(*lines, image="ubuntu"):
    return {"Dockerfile": "\n".join((f"FROM {image}", *lines))}
