// Compiling and calling this shows that the host compiler accepts torch's headers and shares its C++ ABI.
// torch/extension.h would show no more, and takes several times as long to compile.
#include <ATen/core/Tensor.h>
// Nearly every real extension includes this one, and it includes the headers of cuBLAS, cuSPARSE and cuSOLVER.
#include <ATen/cuda/CUDAContext.h>
#include <torch/library.h>

static int64_t count(const at::Tensor& x) { return x.numel(); }

TORCH_LIBRARY(gpuenv, library) { library.def("count", &count); }
