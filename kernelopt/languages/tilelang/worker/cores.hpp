// Runs the blocks of a launch one by one. A block's cube core and two vector cores take turns at their flags.
#pragma once

namespace kernelopt {

constexpr int kCube = 2, kCores = 3, kFlags = 16, kLoops = 256;
constexpr size_t kStackBytes = 1 << 20;
// As a float of any width this is NaN.
constexpr int kPoison = 0xFF;

struct Tensor {
    char *start;
    int64_t bytes;
    const char *name;
};

// Shared with simulator.py.
struct Launch {
    Tensor *tensors;
    int64_t count;
    int64_t runs;
    int64_t blocks;
    char repeated[kLoops];
    char fault[512];
};

struct Core {
    ucontext_t context;
    std::vector<char> stack = std::vector<char>(kStackBytes), ub;
    bool ended;
    int awaited;
    // From each core of the block, for each flag.
    int signals[kFlags][kCores];
    int pair_signals[kFlags][kCube];
};

inline Launch *launch;
inline Core cores[kCores];
inline ucontext_t scheduler;
inline int current, progress;
inline int64_t block;
inline std::function<void()> body;
// For each element of each tensor, the last block that wrote or read it, counted from 1.
inline std::vector<std::vector<int32_t>> writers, readers;

inline void yield() { swapcontext(&cores[current].context, &scheduler); }

template <typename... Values>
[[noreturn]] void fail(const char *format, Values... values) {
    snprintf(launch->fault, sizeof launch->fault, format, values...);
    setcontext(&scheduler);
    std::abort();
}

// Bits 4 and 5 say who hears it, and those from 8 which flag it is.
inline void signal(int64_t config) {
    int mode = config >> 4 & 3, flag = config >> 8 & 15;
    if (mode == 0 || (mode == 1 && current == kCube))
        fail("%s", "with no device, a flag between blocks cannot be judged. Use two kernels");
    for (int other = 0; other < kCores; ++other) {
        if (mode == 1 && other != kCube) ++cores[other].pair_signals[flag][current];
        if (mode == 2 && (other == kCube) != (current == kCube)) ++cores[other].signals[flag][current];
    }
    ++progress;
}

inline bool take_pair(int *counts) {
    if (!counts[0] || !counts[1]) return false;
    --counts[0], --counts[1];
    return true;
}

inline void wait(int64_t flag) {
    Core &core = cores[current];
    int *signals = core.signals[core.awaited = flag & 15];
    for (;; yield()) {
        if (current == kCube ? take_pair(signals) : take_pair(core.pair_signals[core.awaited])) break;
        if (current != kCube && signals[kCube] && signals[kCube]--) break;
    }
    ++progress;
}

inline void enter() {
    body();
    cores[current].ended = true;
    ++progress;
}

// The simulator has one UB, so each vector core's is put in its place for a turn.
inline void take_turn(Core &core) {
    char *ub = pto::NPUMemoryModel::Instance().GetUBBase();
    std::copy(core.ub.begin(), core.ub.end(), ub);
    swapcontext(&scheduler, &core.context);
    if (!core.ended) std::copy_n(ub, core.ub.size(), core.ub.begin());
}

inline void start_block() {
    auto &memory = pto::NPUMemoryModel::Instance();
    char *starts[] = {memory.GetUBBase(), memory.GetL1Base(), memory.GetL0ABase(), memory.GetL0BBase(),
                      memory.GetL0CBase()};
    for (int region = 0; region < 5; ++region) memset(starts[region], kPoison, memory.GetSizes()[region]);
    for (Core &core : cores) {
        core.ended = false;
        core.ub.assign(&core == cores + kCube ? 0 : memory.GetSizes()[0], char(kPoison));
        memset(core.signals, 0, sizeof core.signals);
        memset(core.pair_signals, 0, sizeof core.pair_signals);
        getcontext(&core.context);
        core.context.uc_stack = {core.stack.data(), 0, core.stack.size()};
        core.context.uc_link = &scheduler;
        makecontext(&core.context, enter, 0);
    }
}

inline void run_block() {
    start_block();
    // The vector cores go first, so that one that does not wait for the cube reads poison.
    do {
        progress = 0;
        for (current = 0; current < kCores && !*launch->fault; ++current)
            if (!cores[current].ended) take_turn(cores[current]);
    } while (progress && !*launch->fault);
    for (int index = 0; index < kCores && !*launch->fault; ++index)
        if (!cores[index].ended)
            snprintf(launch->fault, sizeof launch->fault,
                     "deadlock: a %s core of block %ld waits for cross flag %d, which is not set for it",
                     index == kCube ? "cube" : "vector", block, cores[index].awaited);
}

inline void run(int64_t blocks, std::function<void()> kernel) {
    launch->blocks = blocks;
    body = kernel;
    writers.assign(launch->count, {});
    readers.assign(launch->count, {});
    // Backwards: blocks must not depend on their order.
    for (block = blocks - 1; block >= 0 && launch->runs && !*launch->fault; --block) run_block();
}

}  // namespace kernelopt
