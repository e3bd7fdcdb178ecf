// Lets TileLang's PTO output build for the CPU, on the simulator that comes in its wheel.
#include <ucontext.h>

#include <algorithm>
#include <cmath>
#include <cstdint>
#include <cstring>
#include <functional>
#include <limits>
#include <vector>

#define __CPU_SIM
// Its assertions would stop at a division by zero, which padding often brings and the chip allows.
#define NDEBUG
// Leaves out the argmax instructions, which g++ 12 cannot parse and TileLang does not emit.
#define TCOLREDUCEIDX_CPU_HPP
#include <pto/pto-inst.hpp>

#include "cores.hpp"
// Each of these needs the one before.
#include "transfers.hpp"
#include "arithmetic.hpp"

#define TASSIGN CheckedAssign
#define TLOAD CheckedLoad
#define TSTORE CheckedStore
#define TFILLPAD PadAround
#define TFILLPAD_INPLACE PadAround
#define TCMP CompareTiles
#define TCMPS CompareScalar
#define TSEL SelectTiles
#define TSELS SelectScalar
#define TROWSUM ReduceRows<kernelopt::sum>
#define TROWMAX ReduceRows<kernelopt::larger>
#define TROWMIN ReduceRows<kernelopt::smaller>
#define TCOLSUM ReduceColumns<kernelopt::sum>
#define TCOLMAX ReduceColumns<kernelopt::larger>
#define TCOLMIN ReduceColumns<kernelopt::smaller>
#define TMAX(...) JoinTiles<kernelopt::larger>(__VA_ARGS__)
#define TMIN(...) JoinTiles<kernelopt::smaller>(__VA_ARGS__)
#define TCVT Convert
#define TRECIP Reciprocal

// The simulator's indices are unsigned, and the chip's are not.
#define get_block_idx() kernelopt::block
#define get_subblockid() int64_t(kernelopt::current % kernelopt::kCube)
#define ffts_cross_core_sync(pipe, config) kernelopt::signal(config)
#define wait_flag_dev(flag) kernelopt::wait(flag)
#define set_ffts_base_addr(address)
#define rtGetC2cCtrlAddr(address, length)
// Only the 950 has these.
void set_intra_block(int, int), wait_intra_block(int, int);
enum { EVENT_ID1 = 1, EVENT_ID2, EVENT_ID3, EVENT_ID4, EVENT_ID5, EVENT_ID6, EVENT_ID7 };

// Only now, when the simulator has been set up for the CPU, does TileLang's header get to see a device.
#define __CCE_AICORE__ 220
#include "tl_templates/pto/common.h"

extern "C" void kernelopt_prepare(kernelopt::Launch *launch) { kernelopt::launch = launch; }
