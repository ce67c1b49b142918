"""Real programs from conda-forge and Debian. Run as a module, it prints the folder of a C compiler."""

import subprocess

from gpuenv.backends.conda.channels import Channels
from gpuenv.backends.conda.config import CondaConfig
from gpuenv.backends.conda.tools import tool_python
from gpuenv.progress import SILENT


def tool(name, *specs):
    """The `bin` folder of some packages from conda-forge."""
    config = CondaConfig.load()
    return tool_python(name, specs, Channels([config.channel("conda-forge")], config), SILENT).parent


def debian_mirror():
    """The address from which this machine's apt takes Debian."""
    targets = ["apt-get", "indextargets", "--no-release-info", "--format", "$(REPO_URI)"]
    known = subprocess.run(targets, capture_output=True, text=True, check=True).stdout.split()
    return next(uri for uri in known if "security" not in uri)


if __name__ == "__main__":
    print(tool("gcc", "gcc 14.*"))
