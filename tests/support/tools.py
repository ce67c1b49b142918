"""Real programs from conda-forge. Run as a module, it prints the folder of a C compiler."""

from gpuenv.progress import SILENT
from gpuenv.sources.channels import Channels
from gpuenv.sources.conda_config import CondaConfig
from gpuenv.sources.tools import tool_python


def tool(name, *specs):
    """The `bin` folder of some packages from conda-forge."""
    config = CondaConfig.load()
    return tool_python(name, specs, Channels([config.channel("conda-forge")], config), SILENT).parent


if __name__ == "__main__":
    print(tool("gcc", "gcc 14.*"))
