/* A stand-in for NVRTC 12.4, which knows sm_50 to sm_90. It writes just the headers of machine code and of PTX.
 * tests/live holds the stand-in driver against what the real one writes. */
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

enum { SIZE = 128, INVALID_OPTION = 5 };
static char cubin[SIZE], ptx[SIZE];
static int is_virtual;

int nvrtcCreateProgram(void **program, const char *source, const char *name, int headers, void *a, void *b) { return 0; }

int nvrtcCompileProgram(void *program, int count, const char **options) {
    int arch = atoi(strchr(options[0], '_') + 1);
    is_virtual = strstr(options[0], "=compute_") != NULL;
    memcpy(cubin, "\177ELF\2\1\1\63\7", 9);
    cubin[48] = arch;
    snprintf(ptx, SIZE, ".version 8.4\n.target sm_%d\n.visible .entry gpuenv_kernel(", arch);
    return arch < 50 || arch > 90 ? INVALID_OPTION : 0;
}

int nvrtcGetProgramLogSize(void *program, size_t *size) { *size = SIZE; return 0; }
int nvrtcGetProgramLog(void *program, char *log) { strcpy(log, "invalid value for --gpu-architecture"); return 0; }
int nvrtcGetCUBINSize(void *program, size_t *size) { *size = is_virtual ? 0 : SIZE; return 0; }
int nvrtcGetCUBIN(void *program, char *image) { memcpy(image, cubin, is_virtual ? 0 : SIZE); return 0; }
int nvrtcGetPTXSize(void *program, size_t *size) { *size = SIZE; return 0; }
int nvrtcGetPTX(void *program, char *image) { memcpy(image, ptx, SIZE); return 0; }
