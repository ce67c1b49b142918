/* A stand-in for the driver calls that launch the test kernel. It does the kernel's work on the CPU,
 * for just the threads of the grid that it is given. */
#include <stdlib.h>
#include <string.h>

static const char *image;

int cuModuleLoadData(void **module, const char *data) {
    *module = (void *)(image = data);
    return memcmp(data, "\177ELF", 4) && !strstr(data, ".entry gpuenv_kernel") ? 200 : 0;
}

int cuModuleGetFunction(void **function, void *module, const char *name) {
    *function = module;
    return module == image && !strcmp(name, "gpuenv_kernel") ? 0 : 500;
}

int cuLaunchKernel(void *function, unsigned gx, unsigned gy, unsigned gz, unsigned bx, unsigned by, unsigned bz,
                   unsigned shared, void *stream, void **arguments, void **extra) {
    float *x = *(float **)arguments[0], *y = *(float **)arguments[1];
    if (function != image || gy * gz * by * bz != 1 || extra) return 1;
    for (int i = 0; i < gx * bx && i < *(int *)arguments[2]; i++) y[i] = 2 * x[i] + i;
    return 0;
}

int cuCtxSynchronize(void) { return 0; }

int cuInit(unsigned flags) { return 0; }
int cuDeviceGet(int *device, int index) { *device = index; return 0; }
int cuDevicePrimaryCtxRetain(void **context, int device) { *context = &image; return 0; }
int cuCtxSetCurrent(void *context) { return context == &image ? 0 : 201; }
int cuMemAlloc_v2(void **memory, size_t size) { *memory = malloc(size); return 0; }
int cuMemcpyHtoD_v2(void *to, void *from, size_t size) { memcpy(to, from, size); return 0; }

int cuMemcpyDtoH_v2(void *to, void *from, size_t size) {
    const char *fault = getenv("STANDIN_FAULT");
    memcpy(to, from, fault && !strcmp(fault, "kernel") ? size - 4 : size);
    return 0;
}

int cuDeviceComputeCapability(int *major, int *minor, int device) {
    *major = 7;
    *minor = 5;
    return 0;
}
