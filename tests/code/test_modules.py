"""The table from modules to packages, and the script that makes it."""

import re
import sys
from collections import Counter

import pytest
from packaging.specifiers import SpecifierSet
from packaging.utils import canonicalize_name

from gpuenv.backends.index.modules import modules_in
from gpuenv.project.code.modules import is_standard, package_of, supplies, why_not_installed
from gpuenv.tables import rows, settings
from scripts import refresh_modules
from tests.support.servers.packages import wheel


@pytest.mark.parametrize(
    ("module", "package"),
    [
        ("yaml", "pyyaml"),
        ("PIL.Image", "pillow"),
        ("cv2", "opencv-python"),
        ("google.protobuf.message", "protobuf"),
        ("ruamel.yaml", "ruamel-yaml"),
        ("mpl_toolkits.mplot3d", "matplotlib"),
        ("pkg_resources", "setuptools"),
        ("apex.amp", "apex"),
        *((module, None) for module in ("google", "google.colab", "clip", "utils", "tests", "os", "nobody_knows")),
    ],
)
def test_the_package_of_a_module(module, package):
    assert package_of(module) == package


def test_any_package_with_a_module_supplies_it():
    assert supplies("opencv-contrib-python-headless", "cv2")
    assert supplies("cupy-cuda12x", "cupyx.scipy")
    assert (supplies("taming-transformers", "taming.data"), package_of("taming.data")) == (True, None)
    assert not supplies("protobuf", "google.auth")


def test_a_requirement_that_names_a_module_gets_the_package_that_its_import_would():
    modules = {module.lower(): module for row in rows("modules") for module in row["modules"].split()}
    both = {name: real.lower() for name, real in settings("projects")["misnamed"].items() if name in modules}
    assert len(both) > 5
    assert {name: package_of(modules[name]) for name in both} == both


def test_data_names_the_default_of_every_module_that_several_packages_have():
    counts = Counter(module for row in rows("modules") for module in row["modules"].split())
    shared = {module for module, count in counts.items() if count > 1}
    assert "cv2" in shared
    assert shared - set(settings("modules")["packages"]) == set()


def test_no_row_claims_a_module_of_python_or_one_that_is_not_to_be_installed():
    modules = [module for row in rows("modules") for module in row["modules"].split()]
    assert len(modules) > 1000
    assert [module for module in modules if is_standard(module) or why_not_installed(module)] == []
    assert all(row["package"] == canonicalize_name(row["package"]) for row in rows("modules"))


def test_each_versioned_name_is_listed_once_under_its_own_package():
    table = [
        (package, versions, name)
        for package, ranges in settings("versioned")["python"].items()
        for versions, names in ranges.items()
        for name in names
    ]
    assert len({name for *_, name in table}) == len(table) > 100
    for package, versions, name in table:
        assert re.fullmatch(r"(<|>=)[\d.]+", versions)
        assert is_standard(name) if package == "python" else package_of(name) == package
        if package == "python" and "." not in name:
            is_there = "{}.{}".format(*sys.version_info) in SpecifierSet(versions)
            assert (name in sys.stdlib_module_names) == is_there


def test_the_modules_in_a_list_of_files():
    files = [
        "six.py",
        "a/__init__.py",
        "a/b/__init__.py",
        "google/__init__.py",
        "google/x/__init__.py",
        "a-1.dist-info/x.py",
    ]
    files += [
        "c.cpython-311-x86_64-linux-gnu.so",
        "a.libs/libz.so",
        "a-1.data/purelib/d/__init__.py",
        "e/f/__init__.py",
    ]
    assert modules_in(files) == ["a", "c", "d", "e.f", "google.x", "six"]


def test_the_script_rewrites_the_rows_that_it_reads_and_keeps_the_rest(growing, tmp_path, monkeypatch):
    files = dict.fromkeys(["zz/core.py", "tests/__init__.py", "ruamel/zz/__init__.py"], "")
    growing.wheel("zz-index", "2.0", files=files)
    filename, data = wheel("zz-local", "1.0", (), "py3-none-any", {"yy.py": ""})
    (tmp_path / filename).write_bytes(data)
    (tmp_path / "wheels").mkdir()
    (tmp_path / filename).rename(tmp_path / "wheels" / filename)
    monkeypatch.setattr(refresh_modules, "TABLE", tmp_path / "modules.csv")
    monkeypatch.setattr(sys, "argv", ["refresh", "ZZ_index", "--wheels", str(tmp_path / "wheels")])
    refresh_modules.main()
    lines = (tmp_path / "modules.csv").read_text().splitlines()
    assert lines[-2:] == ["zz-index,2.0,ruamel.zz zz", "zz-local,1.0,yy"]
    assert len(lines) == len(rows("modules")) + 3
