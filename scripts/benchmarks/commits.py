"""Another commit of gpuenv, set up as this checkout is, to compare with."""

import subprocess
from pathlib import Path

ROOT = Path(__file__).resolve().parents[2]


def gpuenv_at(commit: str) -> str:
    """Return the `gpuenv` program of a commit. It is set up once, in this checkout's .venv/commits."""
    git = ["git", "-C", str(ROOT)]
    found = subprocess.run([*git, "rev-parse", "--verify", "--quiet", f"{commit}^{{commit}}"], capture_output=True)
    if found.returncode:
        raise SystemExit(f"{commit} is not a commit of this repository.")
    folder = ROOT / ".venv" / "commits" / found.stdout.decode().strip()
    program = folder / ".venv" / "bin" / "gpuenv"
    if not program.exists():
        folder.mkdir(parents=True, exist_ok=True)
        subprocess.run(["tar", "-xC", folder], input=subprocess.check_output([*git, "archive", commit]), check=True)
        subprocess.run([folder / "scripts" / "setup"], check=True)
        subprocess.run(
            [program.with_name("python"), "-m", "compileall", "-q", "resolver", "data"], cwd=folder, check=True
        )
    return str(program)
