#include <ATen/cuda/CUDAContext.h>
#include <cuda_profiler_api.h>
