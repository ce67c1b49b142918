// The kernel that `gpuenv verify` runs. It includes no header, so that NVRTC can compile it as well as nvcc.
extern "C" __global__ void gpuenv_kernel(const float* x, float* y, int n) {
    int i = blockIdx.x * blockDim.x + threadIdx.x;
    if (i < n) y[i] = 2.0f * x[i] + i;
}

#ifndef __CUDACC_RTC__
extern "C" const char* gpuenv_launch(const float* x, float* y, int n) {
    gpuenv_kernel<<<(n + 255) / 256, 256>>>(x, y, n);
    cudaError_t error = cudaGetLastError();
    if (error == cudaSuccess) error = cudaDeviceSynchronize();
    return error == cudaSuccess ? 0 : cudaGetErrorString(error);
}
#endif
