"""What is found in a repository's code."""

import os
from pathlib import Path

import pytest

from gpuenv.errors import InputError
from gpuenv.project.code import tree
from gpuenv.project.code.reader import read_code
from tests.support.projects import write


@pytest.fixture(autouse=True)
def in_empty_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def code_of(files, declaring=()):
    write({"main.py": files} if isinstance(files, str) else files)
    return read_code(Path(), list(map(Path, declaring)))


def needs(files, declaring=()):
    return {each.module: each.need.name.lower() for each in code_of(files, declaring).imports}


def uses(files):
    return [(use.name, str(use.origin)) for use in code_of(files).uses]


def test_a_file_for_a_hosted_service_needs_nothing_here():
    files = {"predict.py": "import cog, timm\n", "book.py": "from google import colab\n", "train.py": "import six\n"}
    assert needs(files) == {"cog": "optional", "timm": "optional", "google.colab": "optional", "six": "required"}


def test_an_import_has_its_full_name_what_it_takes_and_where_it_is_first_needed_most():
    code = code_of(
        {
            "a.py": "def f():\n    from scipy.io import savemat\n",
            "b.py": "import os, torch.utils.tensorboard as tb\nfrom scipy.io import loadmat, mmread as m\n",
            "c.py": "from scipy.io import wavfile\nfrom google import protobuf\n",
        }
    )
    assert [(each.module, each.names, str(each.origin)) for each in code.imports] == [
        ("scipy.io", ("loadmat", "mmread", "wavfile"), "b.py:2"),
        ("torch.utils.tensorboard", (), "b.py:1"),
        ("google.protobuf", (), "c.py:2"),
    ]


@pytest.mark.parametrize(
    ("text", "need"),
    [
        ("import x", "required"),
        ("class A:\n    import x", "required"),
        ("try:\n    import x\nexcept ImportError:\n    raise SystemExit('install x')", "required"),
        ("try:\n    import x\nexcept ImportError:\n    print('no x')\n    sys.exit(1)", "required"),
        ("try:\n    import x\nexcept KeyboardInterrupt:\n    pass", "required"),
        ("def f():\n    import x", "deferred"),
        ("if __name__ == '__main__':\n    import x", "deferred"),
        ("if torch.cuda.is_available():\n    import x", "deferred"),
        ("match a:\n    case 1:\n        import x", "deferred"),
        ("try:\n    import json\nexcept ImportError:\n    import x", "deferred"),
        ("try:\n    import x\nexcept (OSError, ImportError):\n    x = None", "optional"),
        ("def f():\n    try:\n        import x\n    except:\n        pass", "optional"),
        ("with contextlib.suppress(ImportError):\n    import x", "optional"),
        ("if typing.TYPE_CHECKING:\n    import x", "optional"),
        ("if is_x_available():\n    import x", "optional"),
        ("if sys.version_info < (3, 8):\n    import x", "optional"),
    ],
)
def test_the_blocks_around_an_import_say_how_it_is_needed(text, need):
    assert needs(text) == {"x": need}


@pytest.mark.parametrize("path", ["tests/a.py", "pkg/a_test.py", "pkg/test_a.py", "docs/conf.py", "setup.py"])
def test_tests_docs_and_setup_are_optional(path):
    assert needs({path: "import x"}) == {"x": "optional"}


def test_a_script_that_tests_a_model_is_ordinary_code():
    assert needs({"test.py": "import x", "test_net.py": "import y"}) == {"x": "required", "y": "required"}


def test_a_file_is_needed_no_more_than_its_importers_need_it():
    files = {
        "main.py": "import core\ntry:\n    import fused\nexcept ImportError:\n    pass\ndef f():\n    import late",
        "core.py": "import a\nfrom tests import helper",
        "fused.py": "import b",
        "late.py": "import c",
        "tests/helper.py": "import d, library",
        "library.py": "import e",
        "ring1.py": "import ring2",
        "ring2.py": "import ring1, f",
    }
    assert needs(files) == {"b": "optional", "c": "deferred"} | dict.fromkeys("adef", "required")


def test_a_subfolder_with_requirements_that_were_not_taken_is_optional():
    files = {"main.py": "import a", "requirements.txt": "", "eval/requirements.txt": "", "eval/fid.py": "import b"}
    assert needs(files, ["requirements.txt"]) == {"a": "required", "b": "optional"}
    assert needs(files, ["requirements.txt", "eval/requirements.txt"]) == {"a": "required", "b": "required"}


@pytest.mark.parametrize(
    "files",
    [
        {"main.py": "import datasets", "datasets/__init__.py": ""},
        {"main.py": "from datasets.coco import a", "datasets/coco.py": ""},
        {"main.py": "from datasets import coco", "datasets/coco.py": ""},
        {"tools/run.py": "import datasets.gone", "src/datasets/__init__.py": ""},
        {"tools/run.py": "import evaluate", "tools/evaluate.py": ""},
        {"run.py": "import sys\nsys.path.append('core/lib')\nimport datasets", "core/lib/datasets.py": ""},
        {"run.py": "from sys import path\nimport sys\nsys.path.insert(0, join(up, 'x'))\nimport clip", "x/clip.py": ""},
        {"run.py": "import mamba_ssm", "mamba/setup.py": "", "mamba/mamba_ssm/__init__.py": ""},
        {"run.py": "import corr_cuda", "ops/setup.py": "CUDAExtension(name='corr_cuda', sources=['a.cu'])"},
        {"run.py": "import nms, schema_pb2", "lib/nms.pyx": "", "schema.proto": ""},
        {"run.py": "import nets.resnet", "deep/down/nets/resnet.py": ""},
        {"pkg/__init__.py": "from . import yaml\nfrom .cv2 import a"},
    ],
)
def test_the_repositorys_own_modules_are_left_out(files):
    assert needs(files) == {}


@pytest.mark.parametrize(
    "files",
    [
        {"main.py": "import wandb", "wandb/run-1/files/code.py": ""},
        {"loggers/wandb.py": "import wandb"},
        {"pkg/__init__.py": "", "pkg/log/wandb.py": "", "pkg/log/all.py": "import wandb"},
        {"main.py": "import wandb", "other/wandb.py": ""},
    ],
)
def test_a_file_that_python_would_not_find_does_not_hide_a_package_of_its_name(files):
    assert needs(files) == {"wandb": "required"}


def test_the_standard_library_of_any_python_is_left_out_and_bounds_the_python():
    code = code_of("import os.path, imp, tomllib, cPickle\nfrom collections import Iterable, OrderedDict")
    assert code.imports == ()
    assert {(use.package, use.versions) for use in code.uses} == {("python", v) for v in ("<3.12", ">=3.11", "<3.10")}
    assert code_of({"main.py": "import parser", "parser.py": ""}).uses == ()


def test_environments_hidden_folders_builds_and_data_are_skipped(monkeypatch):
    monkeypatch.setattr(tree, "_DATA_ENTRIES", 3)
    files = dict.fromkeys([".tox/a.py", "env/lib/a.py", "build/lib/a.py", "images/z/a.py"], "import skipped")
    files |= {"env/pyvenv.cfg": "", "main.py": "import x"} | {f"images/a/{n}.jpg": "" for n in range(5)}
    assert needs(files) == {"x": "required"}


def test_links_in_a_ring_pipes_and_binary_files_do_no_harm():
    Path("ring").symlink_to(".")
    Path("self.py").symlink_to("self.py")
    os.mkfifo("pipe.py")
    Path("binary.py").write_bytes(bytes(range(256)))
    code = code_of({"main.py": "import x", "deep.py": "import y\nz = " + "(" * 5000 + "1" + ")" * 5000})
    assert {each.module for each in code.imports} == {"x", "y"}
    assert set(code.unparsed) == {Path("binary.py"), Path("deep.py")}


def test_a_line_that_only_looks_like_an_import_does_not_cost_the_others():
    assert needs("from a import b.c\nimport from\nimport x\n$") == {"x": "required"}


def test_python_2_still_gives_its_imports():
    text = (
        '"""Usage:\nimport nothing\n"""\nimport a, b as c\nfrom d.e import (f,\n    g)  # why\nprint "hello"\n'
        "try:\n\timport h\nexcept ImportError, error:\n\tpass\ndef i():\n\tfrom j import \\\n\t\tk\n"
    )
    code = code_of(text)
    assert [(each.module, each.names, each.origin.line, each.need.name) for each in code.imports] == [
        ("a", (), 4, "REQUIRED"),
        ("b", (), 4, "REQUIRED"),
        ("d.e", ("f", "g"), 5, "REQUIRED"),
        ("h", (), 9, "OPTIONAL"),
        ("j", ("k",), 13, "DEFERRED"),
    ]
    assert code.unparsed == (Path("main.py"),)


@pytest.mark.parametrize("encoding", ["utf-8-sig", "utf-16", "latin-1"])
@pytest.mark.parametrize("newline", ["\r\n", "\r"])
def test_a_file_reads_alike_however_it_was_saved(encoding, newline):
    write({"main.py": "# coding: latin-1\n# Müller\nimport numpy as np\nnp.float('é')\n"}, encoding, newline)
    code = read_code(Path())
    assert [str(each.origin) for each in (*code.imports, *code.uses)] == ["main.py:3", "main.py:4"]


@pytest.mark.parametrize(("limit", "words"), [("MOST_FILES", "0 source files"), ("MOST_MEGABYTES", "0 MB of source")])
def test_a_repository_past_a_limit_is_refused_before_any_file_is_read(monkeypatch, limit, words):
    monkeypatch.setattr(tree, limit, 0)
    monkeypatch.setattr("gpuenv.project.code.reader.read_text", None)
    with pytest.raises(InputError, match=f"more than {words}"):
        code_of("import x")


@pytest.mark.parametrize(
    ("text", "programs"),
    [
        ("from subprocess import run\ncmd = ['ffmpeg', '-i', a]\nrun(cmd)", ["ffmpeg"]),
        ("import os\nos.system(f'ffprobe {a}')\nos.system('sox -r 8 a b')", ["ffprobe", "sox"]),
        ("import subprocess\nprint('ffmpeg is slow')\nsave(writer='ffmpeg')", []),
        ("choices = ['ffmpeg', 'sox']", []),
    ],
)
def test_the_programs_that_the_code_starts_are_found(text, programs):
    assert [program.name for program in code_of(text).programs] == programs


@pytest.mark.parametrize(
    ("text", "name"),
    [
        ("import numpy as np\nx = a.astype(np.float)", "numpy.float"),
        ("\nfrom torch._six import inf, string_classes", "torch._six"),
        ("\nfrom torch._six import container_abcs\ncontainer_abcs.Iterable", "torch._six.container_abcs"),
        ("from scipy import misc\ndef f(a=misc.imread): pass", "scipy.misc.imread"),
        ("import tensorflow as tf\nf = lambda: tf.contrib.summary.scalar()", "tensorflow.contrib"),
        ("import torchvision.transforms as T, numpy\n[T.functional_tensor.f(a) for a in b]", None),
    ],
)
def test_a_use_of_something_removed_is_found_through_its_alias(text, name):
    assert uses(text) == [(name or "torchvision.transforms.functional_tensor", "main.py:2")]


@pytest.mark.parametrize(
    "files",
    [
        "import numpy as np\nnp.float32, np.floating, a.np.float, 'np.float'  # np.float",
        "import tensorflow.compat.v1 as tf\ntf.log(1)",
        "import tensorflow as tf\ntf = tf.compat.v1\ntf.log(1)",
        "import tensorflow as tf\nif tf.__version__ > '2':\n    import tensorflow.compat.v1 as tf\ntf.log(1)",
        "try:\n    from torch._six import inf\nexcept ImportError:\n    from torch import inf",
        "if TORCH_MINOR < 8:\n    from torch._six import container_abcs\ncontainer_abcs.Iterable",
        "import numpy as np\nf = np.float if hasattr(np, 'float') else float",
        "import torch\ndef f():\n    if torch.__version__ > '1.8':\n        return 1\n    return torch.rfft()",
        {"main.py": "import numpy as np\nnp.float", "patch.py": "import numpy\nnumpy.float = float"},
        {"tests/a.py": "import numpy as np\nnp.float"},
        {"op.cu": "// #include <THC/THC.h>\n#include <THC/THCAtomics.cuh>\n/* THCState\n*/"},
        {"op.cu": "#if TORCH_VERSION_MINOR < 11\n#ifdef A\n#endif\n#include <THC/THC.h>\n#endif"},
        {"op.cpp": "AT_CHECK(a);", "compat.h": "#ifndef AT_CHECK\n#define AT_CHECK TORCH_CHECK\n#endif"},
    ],
)
def test_a_use_that_is_guarded_or_only_looks_like_one_does_not_count(files):
    assert uses(files) == []


def test_removed_headers_and_names_are_found_in_cuda_and_cpp():
    text = "/* a\nb */\n#ifdef WITH_CUDA\n#include <THC/THC.h>\n#endif\nTHCudaCheck(e);"
    assert uses({"csrc/op.cu": text}) == [("THC/THC.h", "csrc/op.cu:4"), ("THCudaCheck", "csrc/op.cu:6")]
