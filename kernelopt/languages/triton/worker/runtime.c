/* What code lowered from Triton-Ascend's linalg expects to find at link time. */
#include <math.h>
#include <stdint.h>
#include <string.h>

/* An MLIR memref of unknown rank. `layout` holds the sizes, then the strides. */
struct view { char *allocation, *data; int64_t offset, layout[]; };
struct memref { int64_t rank; struct view *view; };

static void copy_from(int64_t axis, int64_t rank, int64_t width,
                      const struct view *from, const struct view *to, const char *source, char *target) {
    if (axis == rank) {
        memcpy(target, source, width);
        return;
    }
    int64_t size = from->layout[axis], step_from = from->layout[rank + axis], step_to = to->layout[rank + axis];
    if (size > 0 && axis == rank - 1 && step_from == 1 && step_to == 1) {
        memcpy(target, source, size * width);
        return;
    }
    for (int64_t i = 0; i < size; i++)
        copy_from(axis + 1, rank, width, from, to, source + i * step_from * width, target + i * step_to * width);
}

void memrefCopy(int64_t width, struct memref *from, struct memref *to) {
    copy_from(0, from->rank, width, from->view, to->view,
              from->view->data + from->view->offset * width, to->view->data + to->view->offset * width);
}

/* Older C compilers lack this. A bfloat16 is returned in the low half of a float's register. */
float __truncsfbf2(float value) {
    uint32_t bits;
    memcpy(&bits, &value, sizeof bits);
    bits = isnan(value) ? 0x7FC0 : (bits + 0x7FFF + (bits >> 16 & 1)) >> 16;
    memcpy(&value, &bits, sizeof bits);
    return value;
}

/* Ascend's libdevice, in float32. */
#define FROM_LIBM(name) float __hmf_##name(float x) { return name(x); }
FROM_LIBM(tanhf) FROM_LIBM(log1pf) FROM_LIBM(tanf) FROM_LIBM(atanf) FROM_LIBM(roundf)
float __hmf_recipf(float x) { return 1 / x; }
float __hmf_reluf(float x) { return x < 0 ? 0 : x; }
