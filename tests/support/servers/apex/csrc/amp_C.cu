#include <Python.h>

__global__ void amp_C_scale(float* x, float factor) { x[threadIdx.x] *= factor; }

static PyModuleDef definition = {PyModuleDef_HEAD_INIT, "amp_C"};
PyMODINIT_FUNC PyInit_amp_C() { return PyModule_Create(&definition); }
