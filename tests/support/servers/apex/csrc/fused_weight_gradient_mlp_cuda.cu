// Like the real one, it holds no kernel, and yet a fat binary for each card that it was compiled for.
#include <Python.h>

static PyModuleDef definition = {PyModuleDef_HEAD_INIT, "fused_weight_gradient_mlp_cuda"};
PyMODINIT_FUNC PyInit_fused_weight_gradient_mlp_cuda() { return PyModule_Create(&definition); }
