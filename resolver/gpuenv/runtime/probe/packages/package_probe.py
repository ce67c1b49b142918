"""Importing a GPU package, loading its libraries, and having it compute on each GPU.

The package comes from lock/package_settings.py, as:

    name, version   what it is called
    conda           its name if it is a conda package, or else nothing
    libraries       for each that counts, by its plain path, the sonames of NVIDIA's that it needs
    sonames         all that the package needs
    links_torch, locked, on_gpu
    verdicts        for each capability, the `notes` of gpuenv's rules, or their `fault`. That does not count under a
                    driver that supports the CUDA in `unless_cuda`.
    clash           why it does not go with its framework, or nothing
    imports, ready, does, operation, expected       from data/operations.toml, if it is there
"""

import importlib
import importlib.util
import re
import traceback
from typing import Any, Dict, Iterator, List, Sequence

from ...compilers import release_numbers
from ...layout import plain_path
from .. import driver
from ..checks import Checks, Failed, Skipped, Steps, describe
from ..frameworks.numerics import compare_values
from ..gpu_probe import GpuProbe
from ..library_search import path_of
from ..machine_state import blocked_if_gpu_is_taken
from .files import conda_files, modules_holding, wheel_files
from .loading import NO_DRIVER, Loading, load_driver_stub

# As the packages that ask for a GPU while they are imported word it.
_WANTS_GPU = re.compile(
    r"driver|no.?device|no (cuda|gpu|supported gpu)|nvml|libcuda\.so|cuInit|CUDA.?(Runtime|Support)Error", re.IGNORECASE
)
_STATEMENTS = "operations.toml"
_TOLERANCE = 0.02


def _execute(statements: str, **names: Any) -> Dict[str, Any]:
    """Run statements from data/operations.toml, and return the names that they set."""
    try:
        exec(compile(statements, _STATEMENTS, "exec"), names)
    except AssertionError as error:
        raise Failed(str(error) or describe(error)) from None
    except (AttributeError, ImportError, TypeError) as error:
        if traceback.extract_tb(error.__traceback__)[-1].filename != _STATEMENTS:
            raise
        raise Skipped(f"this release has another interface than gpuenv knows: {describe(error)}") from None
    return names


class PackageProbe(GpuProbe):
    def __init__(self, settings: Dict[str, Any], checks: Checks) -> None:
        super().__init__(settings, checks)
        self.package = settings["package"]
        self._verdicts = [self.package["verdicts"][target["capability"]] for target in settings["targets"]]

    def steps(self) -> Steps:
        name = self.name
        return [(name, self.check_package, []), *[(name + "-kernels", self.check_kernels, [])] * self.package["on_gpu"]]

    def _is_for_want_of_gpu(self, error: Exception) -> bool:
        """Return whether an error says that there is no GPU or driver, on a machine that need not have one."""
        words = describe(error)
        has_gpu = self.settings["gpu_expected"] and not self.settings["compile_only"]
        is_broken = isinstance(error, ModuleNotFoundError) or "undefined symbol" in words
        return not (has_gpu or is_broken) and bool(NO_DRIVER.search(words) or _WANTS_GPU.search(words))

    def _import(self, modules: List[str]) -> None:
        """Import the modules. Raise Skipped if that takes a GPU or a driver, and this machine has none."""
        try:
            # torch's libraries must be loaded before those that link them.
            with_torch = self.package["links_torch"] and bool(importlib.util.find_spec("torch"))
            for module in ["torch"] * with_torch + modules:
                importlib.import_module(module)
        except Exception as error:
            words = describe(error)
            if not self._is_for_want_of_gpu(error):
                raise Failed(f"it does not import: {words}") from None
            if "libcuda.so.1: cannot open" not in words or path_of("libcuda.so.1") or not load_driver_stub():
                raise Skipped(f"it imports only where there is a GPU driver: {words}") from None
            self._import(modules)

    def _faults_by_rule(self) -> Iterator[str]:
        for verdict in self._verdicts:
            enough = release_numbers(verdict.get("unless_cuda", ""))
            if "fault" in verdict and not (enough and release_numbers(driver.newest_cuda()) >= enough):
                yield verdict["fault"]
        if self.package["clash"]:
            yield self.package["clash"]

    def check_package(self) -> str:
        package = self.package
        files = conda_files(package["conda"]) if package["conda"] else wheel_files(self.name)
        paths = {plain_path(str(file)): file for file in files if ".so" in file.name and file.exists()}
        found = {
            name: next((file for path, file in paths.items() if path == name or path.endswith(f"/{name}")), None)
            for name in package["libraries"]
        }
        faults = [*self._faults_by_rule(), *(f"it has lost its library {name}" for name in found if not found[name])]
        modules = package.get("imports") or modules_holding(filter(None, found.values()), files)
        doubts = []
        try:
            with blocked_if_gpu_is_taken("the GPU", None):
                self._import(modules)
        except Failed as fault:
            faults.append(str(fault))
        except Skipped as reason:
            doubts.append(reason)
        libraries = {str(file): package["libraries"][name] for name, file in found.items() if file}
        loading = Loading(libraries, package["sonames"], package["locked"])
        faults += [f"a library does not load: {error}" for error in loading.errors]
        faults += [
            f"{soname} is not in the environment, only on this machine: {file}" if file else f"{soname} is missing"
            for soname, file in loading.absent.items()
        ]
        if faults:
            raise Failed("; ".join(dict.fromkeys(faults)))
        found_so_far = list(
            dict.fromkeys([*(note for each in self._verdicts for note in each.get("notes", ())), *loading.notes])
        )
        if doubts:
            raise type(doubts[0])("; ".join([str(doubts[0]), *found_so_far, *loading.doubts]))
        if loading.doubts:
            raise Skipped("; ".join([*loading.doubts, "the package has to load it by its path"]))
        self._check_ready()
        imported = f" imports {', '.join(modules)}" * bool(modules)
        return "; ".join([f"{package['version']}{imported}", *found_so_far])

    def _check_ready(self) -> None:
        try:
            _execute(self.package.get("ready", "") * self.package["on_gpu"])
        except Exception as error:
            # Where these statements cannot run, the operation shows the same on a GPU.
            if not (isinstance(error, Skipped) or self._is_for_want_of_gpu(error)):
                raise

    def find_gpus(self) -> Sequence[Any]:
        if not self.cards.used:
            raise Skipped("the CUDA driver did not list its GPUs")
        return [card.name for card in self.cards.used]

    def check_kernels(self) -> str:
        if self.checks.status[self.name] == "failed":
            self.checks.require(self.name)
        if "operation" not in self.package:
            raise Skipped("gpuenv knows no operation of this package to run")
        if not self.settings["gpu_works"]:
            raise Skipped("needs the gpu check")
        self.check_gpu()
        unknown = []

        def run(index: int) -> None:
            try:
                result = _execute(self.package["operation"], device="cuda", index=index)["result"]
            except Skipped as reason:
                unknown.append(reason)
                return
            compare_values(self.package["does"], result, self.package["expected"], _TOLERANCE)

        outcome = self.on_each_gpu(run)
        if unknown:
            raise unknown[0]
        return f"{self.package['does']} {outcome}"
