"""Real programs from conda-forge. Run as a module, it prints the folder of a C compiler."""

from gpuenv.backends.conda.channels import Channels
from gpuenv.backends.conda.config import CondaConfig
from gpuenv.backends.conda.tools import tool_python
from gpuenv.progress import SILENT


def tool(name, *specs):
    """The `bin` folder of some packages from conda-forge."""
    config = CondaConfig.load()
    return tool_python(name, specs, Channels([config.channel("conda-forge")], config), SILENT).parent


if __name__ == "__main__":
    print(tool("gcc", "gcc 14.*"))
