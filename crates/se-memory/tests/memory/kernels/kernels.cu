// Kernels for the tests of declarations, and of PTX on the host platform.

#include <cstdio>
#include <cuda_bf16.h>
#include <cuda_fp16.h>

#define INDEX (blockIdx.x * blockDim.x + threadIdx.x)

extern "C" __global__ void axpy(float a, const float* x, float* y, unsigned n) {
    if (INDEX < n) y[INDEX] += a * x[INDEX];
}

struct Shape {
    int rows, columns;
};

// A block for each row, with a float of shared memory for each column.
template <typename W>
__device__ void matvec(const W* w, const float* x, float* y, Shape shape, W bias, bool negate) {
    extern __shared__ float products[];
    products[threadIdx.x] = float(w[blockIdx.x * shape.columns + threadIdx.x]) * x[threadIdx.x];
    __syncthreads();
    if (threadIdx.x > 0) return;
    float sum = float(bias);
#pragma unroll 1
    for (int i = 0; i < shape.columns; ++i) sum += products[i];
    y[blockIdx.x] = negate ? -sum : sum;
}

#define MATVEC(name, W) \
    extern "C" __global__ void name(const W* w, const float* x, float* y, Shape shape, W bias, bool negate) { \
        matvec(w, x, y, shape, bias, negate); \
    }

MATVEC(matvec_f32, float)
MATVEC(matvec_f16, __half)
MATVEC(matvec_bf16, __nv_bfloat16)

// Adds up the first element behind each pointer, and then counts its own visit there.
extern "C" __global__ void visit(unsigned* const* table, unsigned* sum, unsigned rows) {
    *sum = 0;
#pragma unroll 1
    for (unsigned row = 0; row < rows; ++row) *sum += table[row][0]++;
}

extern "C" __global__ void copy_one(const unsigned* from, unsigned* to, long long source, long long target) {
    to[target] = from[source];
}

// Its store's address is computed from the read-only parameter too.
extern "C" __global__ void copy_by_distance(const unsigned* from, unsigned* to) {
    size_t distance;
    asm volatile("sub.u64 %0, %1, %2;" : "=l"(distance) : "l"(to), "l"(from));
    *(unsigned*)((size_t)(from + INDEX) + distance) = from[INDEX];
}

// Moves elements of any type as vectors of floats.
extern "C" __global__ void copy_vectors(const float4* from, float4* to) {
    float4 vector = from[INDEX];
    asm volatile("" : "+f"(vector.x), "+f"(vector.y), "+f"(vector.z), "+f"(vector.w));
    to[INDEX] = vector;
}

extern "C" __global__ void count(unsigned* counter) {
    atomicAdd(counter, 1);
}

__device__ unsigned history[2];

extern "C" __global__ void remember(unsigned index, unsigned value) {
    if (value == 0) __trap();
    history[index] = value;
}

extern "C" __global__ void greet(unsigned number) {
    printf("thread %u says %u\n", threadIdx.x, number);
}
