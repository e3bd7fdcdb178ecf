// Stands in for the few aclnn operators that the tests need, with torch's own CPU kernels.
#include <ATen/ATen.h>
#include <ATen/CPUGeneratorImpl.h>

#include <functional>
#include <iostream>
#include <map>

using Tensor = at::Tensor *;
using Scalar = at::Scalar *;
using Sizes = std::vector<int64_t> *;
using Work = std::function<void()>;

// The gate's monitor would take this work for the candidate's.
struct Unwatched : c10::impl::ExcludeDispatchKeyGuard {
    Unwatched() : ExcludeDispatchKeyGuard(c10::DispatchKeySet({c10::DispatchKey::Python, c10::DispatchKey::PythonTLSSnapshot})) {}
};

static const std::map<int, at::ScalarType> DTYPES = {
    {0, at::kFloat}, {1, at::kHalf}, {2, at::kChar},    {3, at::kInt},   {4, at::kByte},
    {6, at::kShort}, {9, at::kLong}, {11, at::kDouble}, {12, at::kBool}, {27, at::kBFloat16},
};

static at::Generator drawn_from(uint64_t seed, uint64_t offset) { return at::detail::createCPUGenerator(seed + offset); }

extern "C" {
void note_kernel(const char *name);

Tensor aclCreateTensor(const int64_t *sizes, uint64_t rank, int dtype, const int64_t *strides, int64_t offset,
                       int format, const int64_t *, uint64_t, char *data) {
    Unwatched unwatched;
    // The task queue's thread is outside inference mode, and could not write to an inference tensor.
    c10::InferenceMode normal(false);
    auto type = DTYPES.at(dtype);
    if (!data) return new at::Tensor(at::empty({sizes, rank}, type));
    auto start = data + offset * at::elementSize(type);
    return new at::Tensor(at::from_blob(start, {sizes, rank}, {strides, rank}, [](void *) {}, type, at::Device(at::kCPU)));
}

Scalar aclCreateScalar(void *value, int dtype) {
    switch (DTYPES.at(dtype)) {
        case at::kDouble: return new at::Scalar(*(double *)value);
        case at::kFloat: return new at::Scalar(*(float *)value);
        case at::kBool: return new at::Scalar(*(bool *)value);
        default: return new at::Scalar(*(int64_t *)value);
    }
}

Sizes aclCreateIntArray(const int64_t *values, uint64_t count) { return new std::vector<int64_t>(values, values + count); }
int aclDestroyTensor(Tensor tensor) { return delete tensor, 0; }
int aclDestroyScalar(Scalar scalar) { return delete scalar, 0; }
int aclDestroyIntArray(Sizes sizes) { return delete sizes, 0; }

static int run(const char *name, Work *work) {
    Unwatched unwatched;
    std::unique_ptr<Work> owned(work);
    try {
        (*owned)();
    } catch (const std::exception &error) {
        std::cerr << name << ": " << error.what() << std::endl;
        return 1;
    }
    note_kernel(name);
    return 0;
}

// An operator is planned by one call, and run by a second.
#define OPERATOR(NAME, BODY, ...)                                                           \
    int aclnn##NAME##GetWorkspaceSize(__VA_ARGS__, uint64_t *workspace, Work **work) {      \
        *workspace = 0, *work = new Work([=] { BODY; });                                    \
        return 0;                                                                           \
    }                                                                                       \
    int aclnn##NAME(void *, uint64_t, Work *work, void *) { return run("aclnn" #NAME, work); }

OPERATOR(InplaceCopy, to->copy_(from->clone()), Tensor to, Tensor from)
OPERATOR(InplaceFillScalar, x->fill_(*value), Tensor x, Scalar value)
OPERATOR(InplaceOne, x->fill_(1), Tensor x)
OPERATOR(InplaceZero, x->zero_(), Tensor x)
OPERATOR(InplaceUniform, x->uniform_(low, high, drawn_from(seed, offset)), Tensor x, double low, double high, uint64_t seed, uint64_t offset)
OPERATOR(InplaceNormal, x->normal_(mean, deviation, drawn_from(seed, offset)), Tensor x, float mean, float deviation, uint64_t seed, uint64_t offset)
OPERATOR(Cast, out->copy_(*x), Tensor x, int, Tensor out)
OPERATOR(Neg, out->copy_(x->neg()), Tensor x, Tensor out)
OPERATOR(Relu, out->copy_(x->relu()), Tensor x, Tensor out)
OPERATOR(NeScalar, out->copy_(x->ne(*value)), Tensor x, Scalar value, Tensor out)
OPERATOR(LeTensor, out->copy_(x->le(*y)), Tensor x, Tensor y, Tensor out)
OPERATOR(Any, out->copy_(x->any()), Tensor x, Sizes, bool, Tensor out)
OPERATOR(Add, out->copy_(x->add(*y, *alpha)), Tensor x, Tensor y, Scalar alpha, Tensor out)
OPERATOR(Adds, out->copy_(x->add(*y, *alpha)), Tensor x, Scalar y, Scalar alpha, Tensor out)
OPERATOR(Sub, out->copy_(x->sub(*y, *alpha)), Tensor x, Tensor y, Scalar alpha, Tensor out)
OPERATOR(Mul, out->copy_(x->mul(*y)), Tensor x, Tensor y, Tensor out)
OPERATOR(Muls, out->copy_(x->mul(*y)), Tensor x, Scalar y, Tensor out)
OPERATOR(NanToNum, out->copy_(x->nan_to_num(nan, high, low)), Tensor x, float nan, float high, float low, Tensor out)
}
