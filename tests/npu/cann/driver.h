// What Triton-Ascend's launchers and npu_utils.cpp need of CANN's headers, and of torch's, which are slow to compile.
// No binary runs: a launch only gives the profiler the name that the launcher reports.
#pragma once
#include <cstdint>
#include <cstring>

#include "aprof_pub.h"

extern "C" {
const char *aclrtGetSocName(void);
void note_kernel(const char *name);
}

using rtError_t = int;
using rtStream_t = void *;
struct rtDevBinary_t { uint32_t magic, version; const void *data; uint64_t length; };
enum { RT_ERROR_NONE, RT_DEV_BINARY_MAGIC_ELF, RT_DEV_BINARY_MAGIC_ELF_AIVEC, RT_MEMORY_HBM, RT_MEMORY_HOST };
enum { MSPROF_GE_TASK_TYPE_AIV = 1 };
enum rtMemcpyKind_t { RT_MEMCPY_HOST_TO_DEVICE, RT_MEMCPY_DEVICE_TO_HOST };
enum rtLimitType_t {
    RT_LIMIT_TYPE_LOW_POWER_TIMEOUT,
    RT_LIMIT_TYPE_SIMT_WARP_STACK_SIZE,
    RT_LIMIT_TYPE_SIMT_DVG_WARP_STACK_SIZE,
    RT_LIMIT_TYPE_STACK_SIZE,
};

#define SUCCEEDS(NAME) static rtError_t NAME(...) { return RT_ERROR_NONE; }
SUCCEEDS(rtSetDevice) SUCCEEDS(rtDeviceSetLimit) SUCCEEDS(rtStreamCreate) SUCCEEDS(rtStreamDestroy)
SUCCEEDS(rtMalloc) SUCCEEDS(rtMallocHost) SUCCEEDS(rtFree) SUCCEEDS(rtFreeHost) SUCCEEDS(rtMemcpy)
SUCCEEDS(rtDevBinaryRegister) SUCCEEDS(rtFunctionRegister) SUCCEEDS(rtGetC2cCtrlAddr) SUCCEEDS(rtKernelLaunch)

static rtError_t rtGetSocVersion(char *name, uint32_t room) { return !strncpy(name, aclrtGetSocName(), room); }
static rtError_t rtGetAiCoreCount(uint32_t *count) { return *count = 20, RT_ERROR_NONE; }

// A launcher reports its kernels once it has been told that the profiler runs.
extern "C" inline __attribute__((always_inline)) int MsprofRegisterCallback(uint32_t module, ProfCommandHandle tell) {
    MsprofCommandHandle command = {PROF_TASK_TIME_MASK | PROF_TASK_TIME_L1_MASK};
    command.type = PROF_COMMANDHANDLE_TYPE_START;
    return tell(PROF_CTRL_SWITCH, &command, sizeof command);
}
#define MsprofGetHashId(name, length) (note_kernel(name), 0)
#define MsprofReportCompactInfo(...) 0
#define MsprofReportAdditionalInfo(...) 0

namespace at {
enum { kPrivateUse1, kByte };
struct TensorOptions {
    TensorOptions device(int) { return *this; }
    TensorOptions dtype(int) { return *this; }
};
}

namespace at_npu::native {
struct OpCommand {
    OpCommand &Name(const char *) { return *this; }
    template <class Work> OpCommand &SetCustomHandler(Work work) { return work(), *this; }
    void Run() {}
};
}
