/* A stand-in for the CUDA driver. It does the test kernel's work on the CPU, for just the threads of the grid that it
 * is given. Like the real one, it refuses code that the current card cannot run, and heeds CUDA_VISIBLE_DEVICES.
 *   STANDIN_CARDS    name:major.minor:multiprocessors[:state], separated by commas. The default is one T4.
 *                    A state is the MiB that are free, or one of: exclusive (and free), taken (exclusive, and another
 *                    process has it), prohibited, busy, full, or filled (by another process, after the first look).
 *   STANDIN_CUDA     the driver's CUDA, such as 12040
 *   STANDIN_FAULT    "kernel" loses the last number
 */
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

enum { INVALID_VALUE = 1, OUT_OF_MEMORY = 2, NOT_INITIALIZED = 3, UNAVAILABLE = 46, NO_DEVICE = 100,
       INVALID_DEVICE = 101, INVALID_IMAGE = 200, INVALID_CONTEXT = 201, NO_BINARY_FOR_GPU = 209, INVALID_PTX = 218,
       UNSUPPORTED_PTX = 222, NOT_FOUND = 500 };

typedef struct { char name[96], state[16]; int major, minor, multiprocessors; } Card;
static Card cards[16], *current;
static int count = -1;
static const char *image;

static const char *setting(const char *name, const char *otherwise) { return getenv(name) ? getenv(name) : otherwise; }
static int is(const Card *card, const char *state) { return !strcmp(card->state, state); }

int cuInit(unsigned flags) {
    Card all[16] = {0};
    int total = 0;
    if (count >= 0) return count ? 0 : NO_DEVICE;
    for (char *text = strtok(strdup(setting("STANDIN_CARDS", "Tesla T4:7.5:40")), ","); text; text = strtok(NULL, ",")) {
        Card *card = &all[total++];
        sscanf(text, "%95[^:]:%d.%d:%d:%15s", card->name, &card->major, &card->minor, &card->multiprocessors, card->state);
    }
    count = 0;
    for (char *entry = strtok(strdup(setting("CUDA_VISIBLE_DEVICES", "0,1,2,3,4,5,6,7")), ","); entry; entry = strtok(NULL, ",")) {
        int index = strncmp(entry, "MIG-", 4) ? atoi(entry) : 0;
        if (index < 0 || index >= total) break;
        cards[count++] = all[index];
        if (strstr(all[index].name, " MIG ")) break; /* One process sees one slice. */
    }
    return count ? 0 : NO_DEVICE;
}

/* NVRTC from 12.9 asks for this as it starts, for its cache. */
int cuGetExportTable(void **table, void *id) { return NOT_FOUND; }
int cuDriverGetVersion(int *version) { *version = atoi(setting("STANDIN_CUDA", "13000")); return 0; }
int cuDeviceGetCount(int *result) { *result = count; return count < 0 ? NOT_INITIALIZED : 0; }
int cuDeviceGet(int *device, int index) { *device = index; return index < count ? 0 : INVALID_DEVICE; }
int cuDeviceGetName(char *text, int size, int device) { snprintf(text, size, "%s", cards[device].name); return 0; }

int cuDeviceComputeCapability(int *major, int *minor, int device) {
    *major = cards[device].major;
    *minor = cards[device].minor;
    return 0;
}

int cuDeviceGetAttribute(int *value, int attribute, int device) {
    Card *card = &cards[device];
    switch (attribute) {
    case 16: *value = card->multiprocessors; return 0;
    case 20: *value = is(card, "prohibited") ? 2 : is(card, "exclusive") || is(card, "taken") ? 3 : 0; return 0;
    case 75: *value = card->major; return 0;
    case 76: *value = card->minor; return 0;
    }
    return INVALID_VALUE;
}

int cuGetErrorString(int error, const char **text) {
    *text = error == OUT_OF_MEMORY ? "out of memory"
          : error == UNAVAILABLE ? "CUDA-capable device(s) is/are busy or unavailable"
          : error == NO_BINARY_FOR_GPU ? "no kernel image is available for execution on the device" : NULL;
    return *text ? 0 : INVALID_VALUE;
}

int cuDevicePrimaryCtxRetain(void **context, int device) {
    Card *card = *context = &cards[device];
    /* Old drivers call a card in exclusive mode an invalid device. */
    if (is(card, "taken") || is(card, "prohibited")) return INVALID_DEVICE;
    return is(card, "busy") ? UNAVAILABLE : is(card, "full") ? OUT_OF_MEMORY : 0;
}

int cuDevicePrimaryCtxRelease(int device) { current = NULL; return 0; }
int cuCtxSetCurrent(void *context) { current = context; return 0; }
int cuCtxSynchronize(void) { return current ? 0 : INVALID_CONTEXT; }

int cuMemGetInfo_v2(size_t *free, size_t *total) {
    if (!current) return INVALID_CONTEXT;
    *total = (size_t)16384 << 20;
    *free = (size_t)(atoi(current->state) ? atoi(current->state) : 16000) << 20;
    return 0;
}

int cuMemAlloc_v2(void **memory, size_t size) {
    *memory = malloc(size);
    return !current ? INVALID_CONTEXT : is(current, "filled") ? OUT_OF_MEMORY : 0;
}

int cuMemcpyHtoD_v2(void *to, void *from, size_t size) { memcpy(to, from, size); return 0; }

int cuMemcpyDtoH_v2(void *to, void *from, size_t size) {
    memcpy(to, from, strcmp(setting("STANDIN_FAULT", ""), "kernel") ? size : size - 4);
    return 0;
}

/* The architecture is in e_flags: in the first byte, or from version 8 of the ELF ABI in the second. */
static int load_machine_code(const unsigned char *elf) {
    int arch = elf[elf[8] >= 8 ? 49 : 48];
    return arch / 10 == current->major && arch % 10 <= current->minor ? 0 : NO_BINARY_FOR_GPU;
}

/* PTX 8.4 came with CUDA 12.4, and so on. */
static int load_ptx(const char *text) {
    const char *version = strstr(text, ".version "), *target = strstr(text, ".target sm_");
    int major, minor, driver;
    if (!version || !target || !strstr(text, ".entry gpuenv_kernel")) return INVALID_IMAGE;
    sscanf(version, ".version %d.%d", &major, &minor);
    cuDriverGetVersion(&driver);
    if ((major + 4) * 1000 + minor * 10 > driver) return UNSUPPORTED_PTX;
    return atoi(target + strlen(".target sm_")) <= 10 * current->major + current->minor ? 0 : INVALID_PTX;
}

int cuModuleLoadData(void **module, const char *data) {
    if (!current) return INVALID_CONTEXT;
    *module = (void *)(image = data);
    return memcmp(data, "\177ELF", 4) ? load_ptx(data) : load_machine_code((const unsigned char *)data);
}

int cuModuleGetFunction(void **function, void *module, const char *name) {
    *function = module;
    return module == image && !strcmp(name, "gpuenv_kernel") ? 0 : NOT_FOUND;
}

int cuLaunchKernel(void *function, unsigned gx, unsigned gy, unsigned gz, unsigned bx, unsigned by, unsigned bz,
                   unsigned shared, void *stream, void **arguments, void **extra) {
    float *x = *(float **)arguments[0], *y = *(float **)arguments[1];
    if (function != image || gy * gz * by * bz != 1 || extra) return INVALID_VALUE;
    for (int i = 0; i < gx * bx && i < *(int *)arguments[2]; i++) y[i] = 2 * x[i] + i;
    return 0;
}
