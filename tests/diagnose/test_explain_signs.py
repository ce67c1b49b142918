"""The signs of systems and packages are not found in other words, nor in code that every system has."""

import io
import re
import sysconfig
from pathlib import Path

import pytest

from gpuenv.diagnose.log.explanation import explain
from gpuenv.diagnose.log.owners import listed_owners, owners_table

SIGNS = {name: sign for name, sign in owners_table()["systems"].items() if name != "linux"}
SIGNS |= {owner.name: owner.signs for owner in listed_owners().values() if not owner.plain}
INNOCENT = """
transformers.integrations.integration_utils scipy.integrate integral
CLIPVisionAttention FalconAttention unattended FlashAttentionKwargs
open-mmlab OpenMMLab tritonclient loop_builder DGlobal occupy
sympy/functions/special/singularity_functions.py SingularityFunction
lightning/fabric/plugins/environments/slurm.py pluggable_device_plugin k8s_attributes.py
/home/xavier/work /home/orin/work init="xavier" Xavier initialization
torch 2.6.0a0+0123456789.nv24.12
ctypes.cdll.LoadLibrary(name) in LoadLibrary self.exe.run(program) error.winerror
No module named 'msvcrt' distutils.msvccompiler setuptools/msvc.py Visual Studio Code windows 100
colorama; sys_platform == "win32" and platform_machine == "aarch64" darwin-64
hatchling/builders/macos.py wheel/macosx_libfile.py
Input In [3], in <cell line: 1>() No module named 'google.colab' from google.colab import drive
"""


def signs_in(text):
    found = {name: re.search(sign, text.lower()) for name, sign in SIGNS.items()}
    return {name: match[0] for name, match in found.items() if match}


def test_words_that_hold_a_sign_are_none():
    assert signs_in(INNOCENT) == {"torch": "torch"}


def test_no_module_of_the_standard_library_is_a_sign():
    root = Path(sysconfig.get_path("stdlib"))
    paths = [
        str(path.relative_to(root)) for folder in ("", "[!s]*/", "[!s]*/*/") for path in root.glob(f"{folder}*.py")
    ]
    assert len(paths) > 300
    assert signs_in("\n".join(paths)) == {}


@pytest.mark.parametrize(
    ("name", "text"),
    [
        ("jetson", "/usr/lib/aarch64-linux-gnu/tegra/libcuda.so"),
        ("jetson", "Device 0: Orin, compute capability 8.7"),
        ("jetson", "torch-2.5.0a0+0123456789.nv24.08-cp310-cp310-linux_aarch64.whl"),
        ("windows", "LoadLibrary failed with error 126"),
        ("windows", "Python 3.11.9 on win32"),
        ("notebook", "<ipython-input-3-0a1b2c> in <cell line: 1>()"),
        ("natten", "natten.libnatten"),
        ("torchaudio", "libtorchaudio.so"),
    ],
)
def test_the_real_signs_are_found(name, text):
    assert name in signs_in(text)


@pytest.mark.parametrize(
    "message",
    [
        "ValueError: their version of the recipe is unknown",
        "ValueError: voltage must be at least 5",
        "ValueError: invalid value for search=wide",
        "RuntimeError: the odesolver is incompatible with events",
    ],
)
def test_a_subject_inside_another_word_gives_no_guess(message):
    assert explain(io.BytesIO(message.encode()), gpus=["T4"], driver="550.120").findings == ()
