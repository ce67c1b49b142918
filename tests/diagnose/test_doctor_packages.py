"""Faults in the packages beside the framework: their files, their libraries and their imports."""

import shutil

import pytest

from tests.conftest import RTX_3080
from tests.diagnose.test_doctor import without_detection  # noqa: F401
from tests.support.clinic import doctor, first, outline, patient  # noqa: F401
from tests.support.patient import OTHER_TORCH_SYMBOL, TORCH_CODE, Patient, elf, put

# ruff: noqa: F811

COMPILED = "_fast.abi3.so"


def gpu_package(patient, name="onnxruntime-gpu", module="onnxruntime", code=TORCH_CODE, uses=()):
    """A package with kernels and no framework, which finds the environment's cuBLAS unless a variable goes first."""
    options = {"needs": ("libcublas.so.12",), "uses": uses, "path": "$ORIGIN/../nvidia/cublas/lib", "runpath": True}
    library = elf("libcore.so", code=(code,), defines=(name.replace("-", "_"),), **options)
    patient.package(name, "1.0", {f"{module}/__init__.py": "", f"{module}/libcore.so": library})


class TestSharedFiles:
    def test_the_cpu_package_over_the_gpu_package(self, doctor, patient):
        gpu_package(patient)
        patient.package("onnxruntime", "1.1", {"onnxruntime/__init__.py": "", "onnxruntime/libcore.so": elf("cpu.so")})
        result = doctor(*RTX_3080)
        assert outline(result) == ["packages-overlap > cpu-build-installed"]
        assert "onnxruntime 1.1 has written over the other" in first(result)
        assert "Keep only onnxruntime-gpu 1.0" in first(result)
        assert [word for word in result.json["way_out"]["args"] if "onnx" in word] == ["onnxruntime-gpu==1.0"]

    def test_of_two_cudas_that_of_the_framework_is_kept(self, doctor, patient):
        for name in ("cupy-cuda12x", "cupy-cuda13x"):
            gpu_package(patient, name, "cupy")
        result = doctor(*RTX_3080)
        assert (outline(result), "Keep only cupy-cuda12x" in first(result)) == (
            ["packages-overlap > missing-cuda-library > missing-cuda-library"],
            True,
        )

    def test_twins_without_a_library(self, doctor, patient):
        patient.package("jwt", "1.0", {"jwt/__init__.py": "", "jwt/errors.py": "a = 1"})
        patient.package("pyjwt", "2.0", {"jwt/__init__.py": "", "jwt/errors.py": "b = 2"})
        assert outline(doctor()) == ["packages-overlap"]

    def test_namespaces_equal_files_tests_and_stray_scripts_are_no_fault(self, doctor, patient):
        for name in ("one", "two"):
            files = {f"space/{name}/{file}.py": "" for file in ("__init__", *"abcdefgh")}
            files |= dict.fromkeys(("space/__init__.py", "tests/test_it.py", "utils.py"), f"# {name}")
            patient.package(name, "1.0", files | {"space/libsame.so": elf("libsame.so")})
        assert outline(doctor()) == []

    @pytest.mark.parametrize(("uninstalled", "expected"), [(False, ["packages-overlap"]), (True, [])])
    def test_pips_copy_over_condas(self, doctor, patient, uninstalled, expected):
        files = {"fast/__init__.py": "", "fast/libfast.so": elf("conda.so")}
        metadata = {"fast-1.0.dist-info/METADATA": "Name: fast", "fast-1.0.dist-info/INSTALLER": "conda"}
        patient.conda_package("fast", "1.0", files=files | metadata)
        patient.package("fast", "2.0", files | {"fast/libfast.so": elf("pip.so")})
        for name, content in {} if uninstalled else metadata.items():
            patient.put(name, content)
        result = doctor()
        assert (outline(result), any("conda still lists" in note for note in result.json["notes"])) == (
            expected,
            uninstalled,
        )

    def test_what_an_interrupted_uninstall_left_is_passed_over(self, doctor, patient):
        patient.package("~ast", "1.0", {"fast/libfast.so": elf("old.so")})
        patient.package("fast", "2.0", {"fast/libfast.so": elf("new.so")}, ["?", "six; os_name ~= 'x'"])
        assert outline(doctor()) == []

    def test_files_that_went_with_the_twin(self, doctor, patient):
        patient.package("opencv-python", "4.0", {"cv2/__init__.py": "", "cv2/cv2.abi3.so": elf("cv2.so")})
        (patient.site / "cv2/cv2.abi3.so").unlink()
        result = doctor()
        assert (outline(result), "--no-deps opencv-python==4.0" in first(result)) == (["package-damaged"], True)

    def test_a_library_that_is_cut_short(self, doctor, patient):
        patient.package("fast", "1.0", {"fast/__init__.py": "", "fast/libfast.so": elf("libfast.so")})
        patient.put("fast/libfast.so", elf("libfast.so")[:5000])
        assert outline(doctor()) == ["library-damaged"]

    @pytest.mark.parametrize("source", ["", "import ctypes; ctypes.CDLL(__path__[0] + '/_C.so')"])
    def test_a_lost_module_is_not_taken_for_one_of_that_name_in_another_package(self, doctor, patient, source):
        patient.package("fast", "1.0", {"fast/__init__.py": "", "fast/_C.so": elf("a.so")})
        (patient.site / "fast/_C.so").unlink()
        patient.extension("ops", symbol=OTHER_TORCH_SYMBOL, file="ops/_C.so")
        patient.package("app", "1.0", {"app/__init__.py": source, "app/_C.so": elf("b.so", uses=("gone",))})
        assert outline(doctor()) == ["package-damaged", *["import-failed"] * bool(source), "extension-abi-mismatch"]

    def test_a_slimmed_or_patched_package_is_no_fault_while_it_imports(self, doctor, patient):
        files = {
            "fast/__init__.py": "",
            "fast/tests/test_it.py": "a = 1",
            "fast/libfast.so": elf("a.so", defines=("a",)),
        }
        patient.package("fast", "1.0", files)
        shutil.rmtree(patient.site / "fast/tests")
        patient.put("fast/libfast.so", elf("stripped.so", flags=("-s",)))
        patient.put("fast/__init__.py", "patched = True")
        assert outline(doctor()) == []
        patient.put("fast/__init__.py", "patched = (")
        assert outline(doctor()) == ["package-damaged > import-failed"]


class TestWithoutFramework:
    @pytest.fixture
    def patient(self, tmp_path):
        patient = Patient(tmp_path / "env")
        patient.nvidia()
        gpu_package(patient)
        return patient

    def test_intact(self, doctor):
        result = doctor(*RTX_3080)
        assert (result.code, result.json["way_out"]) == (0, None)

    def test_a_cublas_from_outside(self, doctor, machine):
        (machine.root / "libcublas.so.12").symlink_to(put(machine.root / "libcublas.so.12.1.3.1", elf("old.so")))
        result = doctor(*RTX_3080)
        assert outline(result) == ["library-shadowed"]
        assert "onnxruntime-gpu 1.0 gets another cuBLAS than its own: 12.1.3.1" in first(result)

    def test_a_newer_cublas_from_outside_is_no_fault(self, doctor, machine):
        (machine.root / "libcublas.so.12").symlink_to(put(machine.root / "libcublas.so.12.9.1.4", elf("new.so")))
        assert outline(doctor(*RTX_3080)) == []

    def test_its_own_cublas_lacks_a_symbol_and_the_fix_brings_no_torch(self, doctor, patient):
        gpu_package(patient, uses=("cublasNewer",))
        assert "`gpuenv solve onnxruntime-gpu --no-torch --gpu" in first(doctor(*RTX_3080))

    def test_a_cpu_package_on_pythonpath(self, doctor, tmp_path, monkeypatch):
        monkeypatch.setenv("PYTHONPATH", str(put(tmp_path / "other/onnxruntime/__init__.py", "").parent.parent))
        result = doctor(*RTX_3080)
        assert (outline(result), result.json["way_out"]) == (["module-shadowed"], None)

    def test_pythonpath_is_named_however_it_spells_the_folder(self, doctor, tmp_path, monkeypatch):
        put(tmp_path / "other/onnxruntime/__init__.py", "")
        monkeypatch.setenv("PYTHONPATH", f"{tmp_path}/env/../other")
        assert f"Take {tmp_path}/env/../other out of PYTHONPATH" in first(doctor(*RTX_3080))


def test_a_package_for_another_torch_whose_symbols_happen_to_be_there(doctor, patient):
    patient.extension("vllm", "0.9.0", requires=["torch==2.7.0"])
    result = doctor(*RTX_3080)
    assert (outline(result), "It requires torch==2.7.0" in first(result)) == (["extension-abi-mismatch"], True)
    assert "--build" not in first(result)
    assert result.json["way_out"]["args"][2:4] == ["vllm==0.9.0", "torch"]


class TestImports:
    @pytest.fixture
    def patient(self, patient):
        patient.package("numpy", "1.24.4", {"numpy/__init__.py": ""})
        return patient

    def test_a_compiled_subpackage_fails_beside_a_later_numpy(self, doctor, patient):
        files = {"scipy/__init__.py": "", "scipy/sparse/__init__.py": "import numpy; numpy.typeDict"}
        patient.package("scipy", "1.4.1", files | {f"scipy/sparse/{COMPILED}": elf("a.so")}, ["numpy>=1.13"])
        patient.package("learn", "1.0", {"learn/__init__.py": "import scipy.sparse"}, ["scipy"])
        result = doctor()
        assert outline(result) == ["package-too-new > import-failed > import-failed"]
        assert "numpy 1.24.4 is too new for scipy 1.4.1" in first(result)
        assert "numpy<1.24" in result.json["way_out"]["args"]

    @pytest.mark.parametrize(
        ("source", "requires", "expected", "words"),
        [
            ("from numpy import later", ["numpy>=2"], "dependency-mismatch", "needs numpy>=2, and numpy 1.24.4 is"),
            ("from numpy import gone", ["numpy"], "dependency-mismatch", "for another release of numpy than 1.24.4"),
            ("raise ImportError", ["numpy>=2"], "dependency-mismatch", "needs numpy>=2, and numpy 1.24.4 is"),
            ("import yaml", ["PyYAML"], "dependency-mismatch", "needs pyyaml, and it is not installed"),
            ("import yaml", [], "dependency-mismatch", "pip install pyyaml"),
            ("import ctypes; ctypes.CDLL('libGLU.so.1.none')", [], "system-library-missing", "app 1.0 needs libGLU"),
        ],
    )
    def test_the_cause_is_named(self, doctor, patient, source, requires, expected, words):
        patient.package("app", "1.0", {"app/__init__.py": source}, requires)
        result = doctor()
        assert (outline(result), words in first(result)) == ([f"{expected} > import-failed"], True)

    def test_numpy_prints_why_an_old_build_does_not_load(self, doctor, patient):
        patient.package("numpy", "2.1.0", {"numpy/__init__.py": ""})
        patient.package("app", "1.0", {"app.py": "print('_ARRAY_API not found', flush=True); raise ImportError"})
        assert outline(doctor()) == ["numpy2-with-old-build > import-failed"]

    def test_the_framework_lacks_a_package_that_it_requires(self, doctor, patient):
        patient.torch(then="import sympy")
        metadata = patient.site / "torch-2.6.0.dist-info/METADATA"
        put(metadata, metadata.read_text() + "\nRequires-Dist: sympy>=1.13")
        result = doctor()
        assert outline(result) == ["dependency-mismatch > import-failed"]
        assert "torch 2.6.0 needs sympy>=1.13, and it is not installed" in first(result)

    def test_a_release_that_nothing_wants_is_blamed_before_what_it_lacks(self, doctor, patient):
        patient.package("middle", "1.0", {"middle.py": "raise ImportError('numpy is too new')"}, ["numpy<1"])
        patient.package("app", "1.0", {"app.py": "import middle"}, ["middle>=2"])
        assert "app 1.0 needs middle>=2, and middle 1.0 is installed" in first(doctor())

    def test_a_name_that_is_loaded_on_demand(self, doctor, patient):
        source = "__all__ = ['LLM']\ndef __getattr__(name):\n    from numpy import gone"
        patient.package("app", "1.0", {"app/__init__.py": source}, ["numpy"])
        assert outline(doctor()) == ["dependency-mismatch > import-failed"]

    @pytest.mark.parametrize(
        ("source", "words"),
        [("import os; os.abort()", "crashed (Aborted)"), ("import time; time.sleep(99)", "hung for 2 s")],
    )
    def test_a_crash_or_a_hang_hides_no_later_package(self, doctor, patient, source, words):
        patient.package("a", "1.0", {"a.py": source})
        patient.package("needs-a", "1.0", {"needs_a.py": "import a"}, ["a"])
        patient.package("z", "1.0", {"z.py": "1 / 0"})
        result = doctor("--timeout", 2 if "sleep" in source else 60)
        assert (outline(result), words in first(result)) == (["import-failed", "import-failed"], True)

    def test_a_library_from_outside_lacks_a_symbol(self, doctor, patient, machine):
        user = elf("user.so", needs=("libz9.so",), uses=("pack",), path="$ORIGIN", runpath=True)
        files = {"app/__init__.py": "import ctypes; ctypes.CDLL(__path__[0] + '/user.so')", "app/user.so": user}
        patient.package("app", "1.0", files | {"app/libz9.so": elf("libz9.so", defines=("pack",))})
        put(machine.root / "libz9.so", elf("libz9.so"))
        result = doctor()
        assert (outline(result), "out of LD_LIBRARY_PATH" in first(result)) == (
            ["library-shadowed > import-failed"],
            True,
        )

    def test_what_is_optional_or_wants_another_machine_is_no_fault(self, doctor, patient):
        sources = {
            "drives": "import ctypes; ctypes.CDLL('libcuda.so.1.none')",
            "draws": "raise RuntimeError('cannot connect to display')",
            "logs_in": "raise OSError('Could not find credentials')",
            "first": "import sys; sys.spoilt = True",
            "second": "import sys; assert not hasattr(sys, 'spoilt')",
            "plug_in": "import matplotlib",
        }
        for name, source in sources.items():
            patient.package(name, "1.0", {f"{name}.py": source})
        files = {"app/__init__.py": "", "app/extra/__init__.py": "import jax", f"app/extra/{COMPILED}": elf("a.so")}
        patient.package("app", "1.0", files, ["plug-in", "numpy>=9; extra == 'more'"])
        assert outline(doctor()) == []

    def test_a_package_can_neither_write_to_the_environment_nor_reach_a_server(self, doctor, patient, world):
        patient.package("writes", "1.0", {"writes.py": "open(__file__ + '.cache', 'w')"})
        fetch = f"import urllib.request; urllib.request.urlopen('{world.url}/simple/'); 1 / 0"
        patient.package("calls", "1.0", {"calls.py": fetch})
        assert (outline(doctor()), list(patient.site.glob("*.cache"))) == ([], [])

    def test_what_an_import_puts_in_the_temporary_folder_does_not_stay(self, doctor, patient, tmp_path, monkeypatch):
        (folder := tmp_path / "temporary").mkdir()
        monkeypatch.setenv("TMPDIR", str(folder))
        patient.package("litters", "1.0", {"litters.py": "import tempfile; tempfile.mkdtemp('litter')"})
        assert (outline(doctor()), list(folder.glob("*litter"))) == ([], [])
