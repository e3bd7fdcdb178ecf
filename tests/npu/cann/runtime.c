// Stands in for CANN's runtime. The device's memory is the host's, and every stream is done at once.
// tests/cann.py adds a function that only succeeds for each further name that torch_npu looks for.
#include <stdint.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/stat.h>

enum { NO_CONTEXT = 107002, ALIGNMENT = 512, CUBE_CORES = 20, VECTOR_CORES = 40, PATH_BYTES = 4096 };
static const char VERSION[] = "8.5.0";
static int current = -1;

const char *aclrtGetSocName(void) { return "Ascend910B4"; }
const char *aclGetRecentErrMsg(void) { return ""; }
int aclsysGetCANNVersion(int part, char *version) { return !strcpy(version, VERSION); }
int aclsysGetVersionStr(char *part, char *version) { return !strcpy(version, VERSION); }
int aclGetCannAttribute(int attribute, int *value) { return *value = 1, 0; }
size_t aclGetCompileoptSize(int option) { return sizeof "disable"; }
int aclGetCompileopt(int option, char *value, size_t room) { return !strcpy(value, "disable"); }

// The device.
int halGetDeviceInfo(void) { return 1; }
int halGetAPIVersion(void) { return 1; }
int drvGetDevNum(uint32_t *count) { return *count = 1, 0; }
int aclrtGetDeviceCount(uint32_t *count) { return *count = 1, 0; }
int aclrtSetDevice(int device) { return current = device, 0; }
int aclrtGetDevice(int *device) { return current < 0 ? NO_CONTEXT : (*device = current, 0); }
int aclrtGetCurrentContext(void **context) { return *context = &current, 0; }
int aclrtGetDeviceResLimit(int device, int vector, uint32_t *cores) { return *cores = vector ? VECTOR_CORES : CUBE_CORES, 0; }

int aclGetDeviceCapability(int device, int which, int64_t *value) {
    const int64_t values[] = {CUBE_CORES, VECTOR_CORES, 96 << 20};
    return *value = values[which < 2 ? which : 2], 0;
}

// Memory.
static int allocate(void **place, size_t bytes) { return posix_memalign(place, ALIGNMENT, bytes + ALIGNMENT); }
static int move(void *to, const void *from, size_t bytes) { return memmove(to, from, bytes), 0; }

int aclrtMalloc(void **place, size_t bytes, int policy) { return allocate(place, bytes); }
int aclrtMallocAlign32(void **place, size_t bytes, int policy) { return allocate(place, bytes); }
int aclrtMallocHost(void **place, size_t bytes) { return allocate(place, bytes); }
int aclrtMallocHostWithCfg(void **place, size_t bytes, void *config) { return allocate(place, bytes); }
int aclrtFree(void *place) { return free(place), 0; }
int aclrtFreeHost(void *place) { return free(place), 0; }
int aclrtGetMemInfo(int kind, size_t *unused, size_t *total) { return *unused = *total = 32UL << 30, 0; }
int aclrtMemset(void *to, size_t room, int value, size_t bytes) { return memset(to, value, bytes), 0; }
int aclrtMemcpy(void *to, size_t room, const void *from, size_t bytes) { return move(to, from, bytes); }
int aclrtMemcpyAsync(void *to, size_t room, const void *from, size_t bytes) { return move(to, from, bytes); }
int aclrtMemcpyAsyncWithCondition(void *to, size_t room, const void *from, size_t bytes) { return move(to, from, bytes); }

// torch_npu falls back to these for an operator that operators.cpp lacks, and its result stays unwritten.
// The tests want that of a convolution and a cast, for their layouts, and of a norm, to differ from its definition.
static int lacks(const char *name) {
    if (!strcmp(name, "Conv2D") || !strcmp(name, "Identity") || !strcmp(name, "AddRmsNorm")) return 0;
    return fprintf(stderr, "the stand-in has no operator %s\n", name), 1;
}

int aclopCompileAndExecute(const char *name) { return lacks(name); }
int aclopCompileAndExecuteV2(const char *name) { return lacks(name); }

// Streams and events.
static int handle(void **made) { return !(*made = malloc(1)); }

int aclrtCreateStream(void **stream) { return handle(stream); }
int aclrtCreateStreamWithConfig(void **stream) { return handle(stream); }
int aclrtCreateEventWithFlag(void **event) { return handle(event); }
int aclrtCreateEventExWithFlag(void **event) { return handle(event); }
int aclrtQueryEventStatus(void *event, int *is_done) { return *is_done = 1, 0; }
int aclmdlRICaptureGetInfo(void *stream, int *is_capturing) { return *is_capturing = 0; }

// The profiler. Each kernel adds a row, to which the stand-in for msprof gives a heading.
static char folder[PATH_BYTES];
static int is_profiling;

static const char *inside(const char *name) {
    static char path[2 * PATH_BYTES];
    snprintf(path, sizeof path, "%s/%s", folder, name);
    return path;
}

int aclprofInit(const char *parent, size_t length) {
    snprintf(folder, sizeof folder, "%.*s/PROF_000001_20260101_A", (int)length, parent);
    return mkdir(folder, 0750) | mkdir(inside("device_0"), 0750) | mkdir(inside("host"), 0750);
}

void *aclprofCreateConfig(void) { return malloc(1); }
int aclprofStart(void) { return is_profiling = 1, 0; }
int aclprofStop(void) { return is_profiling = 0; }

void note_kernel(const char *name) {
    static long start_us = 1767225600000000;
    if (!is_profiling) return;
    FILE *rows = fopen(inside("rows"), "a");
    fprintf(rows, "0,%s,%s,AI_VECTOR_CORE,%ld.000\t,10.0,0,%d,0.2,0.7\n", name, name, start_us += 1000, VECTOR_CORES);
    fclose(rows);
}
