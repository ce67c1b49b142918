"""Where packages keep their kernels, and what the frameworks say of the CUDA libraries that they open."""

import os
import re
from typing import List

# A build has some of the other names too, without GPU code in them.
KERNEL_LIBRARIES = {
    # libcaffe2_gpu up to 1.1, libtorch up to 1.4, then libtorch_cuda; split builds use libtorch_cuda_cu.
    "torch": r"lib(caffe2_gpu|torch|torch_cuda|torch_cuda_cu)\.so",
    "tensorflow": r"_pywrap_tensorflow_internal\.so|libtensorflow_cc\.so\.[\d.]+",
    "jax": r"xla_cuda_plugin\.so|xla_extension\.so",
}
KERNEL_LIBRARY = re.compile("(^|/)({})$".format("|".join(KERNEL_LIBRARIES.values())))
# Relative to site-packages. conda-forge keeps libtensorflow_cc in the prefix's lib.
_FOLDERS = {
    "torch": ["torch/lib"],
    "tensorflow": ["tensorflow", "tensorflow/python", "tensorflow_core/python", "../.."],
    "jax": ["jax_plugins/xla_cuda12", "jax_plugins/xla_cuda13", "jaxlib"],
}
TENSORFLOW_CONFIG = "include/external/local_config_cuda/cuda/cuda/cuda_config.h"
_VARYING = re.compile(
    r"^.*site-packages/|^[^/]+\.data/(pure|plat)lib/|\.cpython-[\w-]+|\.abi3|-[0-9a-f]{8}\b|(?<=\.so)[.\d]+$"
)


def plain_path(name: str) -> str:
    """Return a library's path below site-packages, less what differs between the files of one release."""
    return _VARYING.sub("", name)


def kernel_libraries(framework: str, site_packages: str) -> List[str]:
    """Return the installed files that may hold the framework's kernels."""
    folders = [os.path.join(site_packages, folder) for folder in _FOLDERS[framework]]
    return [
        os.path.join(folder, name)
        for folder in filter(os.path.isdir, folders)
        for name in sorted(os.listdir(folder), reverse=True)
        if re.fullmatch(KERNEL_LIBRARIES[framework], name)
    ]


def tensorflow_setting(config: str, name: str) -> str:
    match = re.search(f'#define TF_{name}_VERSION "([\\d.]+)"', config)
    return match.group(1) if match else ""


def tensorflow_sonames(config: str) -> List[str]:
    """Return the libraries that TensorFlow opens, given the text of its cuda_config.h."""
    cuda = tensorflow_setting(config, "CUDA")
    shared = tensorflow_setting(config, "CUDA_LIB") or cuda
    names = ["cudart", "cublas", "cufft", "curand", "cusolver", "cusparse", "cudnn"]
    versions = [tensorflow_setting(config, name.upper()) or (cuda if name == "cudart" else shared) for name in names]
    return [f"lib{name}.so.{version}" for name, version in zip(names, versions)] if cuda else []
