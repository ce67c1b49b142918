/* A stand-in for libnvidia-ml.so.1, steered by variables:
 *   STANDIN_DRIVER   the version
 *   STANDIN_GPUS     name:major.minor, separated by commas. A card named "forbidden" is another job's. One named
 *                    "lost" has fallen off the bus, and "nameless" does so after its handle was given out.
 *   STANDIN_INIT     the error that initialising returns, or "hang" or "crash"
 * Built with -DOLD it lacks the calls that old drivers lack.
 */
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

static char names[16][96];
static int majors[16], minors[16], count;

int nvmlInitWithFlags(unsigned flags) {
    const char *init = getenv("STANDIN_INIT"), *gpus = getenv("STANDIN_GPUS");
    if (init && !strcmp(init, "hang")) sleep(600);
    if (init && !strcmp(init, "crash")) abort();
    if (init) return atoi(init);
    if (!gpus) return 9; /* No driver, for a program that was started without these variables. */
    for (char *gpu = strtok(strdup(gpus), ","); gpu; gpu = strtok(NULL, ","), count++)
        sscanf(gpu, "%95[^:]:%d.%d", names[count], &majors[count], &minors[count]);
    return 0;
}

int nvmlShutdown(void) { return 0; }
int nvmlSystemGetDriverVersion(char *text, unsigned size) { snprintf(text, size, "%s", getenv("STANDIN_DRIVER")); return 0; }
int nvmlDeviceGetCount_v2(unsigned *result) { *result = count; return 0; }
int nvmlDeviceGetName(long gpu, char *text, unsigned size) {
    snprintf(text, size, "%s", names[gpu - 1]);
    return strcmp(text, "nameless") ? 0 : 15;
}
int nvmlDeviceGetMemoryInfo(long gpu, unsigned long long *memory) { memory[0] = 10ULL << 30; return 0; }

int nvmlDeviceGetHandleByIndex_v2(unsigned index, long *gpu) {
    *gpu = index + 1;
    return !strcmp(names[index], "forbidden") ? 4 : !strcmp(names[index], "lost") ? 999 : 0;
}

#ifndef OLD
int nvmlDeviceGetUUID(long gpu, char *text, unsigned size) { snprintf(text, size, "GPU-%lda0b1", gpu - 1); return 0; }
int nvmlDeviceGetCudaComputeCapability(long gpu, int *major, int *minor) {
    *major = majors[gpu - 1];
    *minor = minors[gpu - 1];
    return 0;
}
#endif
