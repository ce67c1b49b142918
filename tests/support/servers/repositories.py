"""Git repositories that the loopback server can serve, as plain files."""

import subprocess


def git(folder, *arguments):
    command = ["git", "-C", str(folder), "-c", "user.name=t", "-c", "user.email=t@localhost", *arguments]
    return subprocess.run(command, check=True, capture_output=True, text=True).stdout.strip()


def publish_repository(server, name, files):
    """Commit the files to the branch `work` with the tag `v1`. Returns the URL for pip, and the commit."""
    folder = server.root / "git" / name
    for path, text in files.items():
        (folder / path).parent.mkdir(parents=True, exist_ok=True)
        (folder / path).write_text(text)
    for step in ("init -q -b work", "add .", "commit -qm change", "tag -f v1", "update-server-info"):
        git(folder, *step.split())
    return f"git+{server.url}/git/{name}/.git", git(folder, "rev-parse", "HEAD")
