#include <Python.h>

__global__ void fused_layer_norm_cuda_scale(float* x, float factor) { x[threadIdx.x] *= factor; }

static PyModuleDef definition = {PyModuleDef_HEAD_INIT, "fused_layer_norm_cuda"};
PyMODINIT_FUNC PyInit_fused_layer_norm_cuda() { return PyModule_Create(&definition); }
