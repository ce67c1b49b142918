"""Where torch keeps its kernels."""

import os
import re
from typing import List

# libcaffe2_gpu up to 1.1, libtorch up to 1.4, then libtorch_cuda; split builds use libtorch_cuda_cu.
# A build has some of the other names too, without GPU code in them.
KERNEL_LIBRARY = re.compile(r"(^|/)lib(caffe2_gpu|torch|torch_cuda|torch_cuda_cu)\.so$")


def kernel_libraries(package: str) -> List[str]:
    """Those files of an installed `torch` folder that may hold its kernels."""
    folder = os.path.join(package, "lib")
    names = sorted(os.listdir(folder), reverse=True) if os.path.isdir(folder) else []
    return [os.path.join(folder, name) for name in names if KERNEL_LIBRARY.search(name)]
