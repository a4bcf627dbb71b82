// nvcc: -arch=compute_90
// Matrix products on tensor cores. Each gives d = a * b + c, where a, c and d lie row by row and b
// column by column, unless its name ends in `_transposed`.
#include <cuda_bf16.h>
#include <mma.h>

#include "common.cuh"

using namespace nvcuda::wmma;

template <int M, int N, int K, class Factor, class Sum, bool TRANSPOSED, class Stored = Factor>
__device__ void with_wmma(const Stored *a, const Stored *b, const Sum *c, Sum *d) {
    fragment<matrix_a, M, N, K, Factor, std::conditional_t<TRANSPOSED, col_major, row_major>> left;
    fragment<matrix_b, M, N, K, Factor, std::conditional_t<TRANSPOSED, row_major, col_major>> right;
    fragment<accumulator, M, N, K, Sum> sum;
    auto layout = TRANSPOSED ? mem_col_major : mem_row_major;
    load_matrix_sync(left, a, TRANSPOSED ? M : K);
    load_matrix_sync(right, b, TRANSPOSED ? N : K);
    load_matrix_sync(sum, c, TRANSPOSED ? M : N, layout);
    mma_sync(sum, left, right, sum);
    store_matrix_sync(d, sum, TRANSPOSED ? M : N, layout);
}

#define WMMA(name, M, N, K, Factor, Stored, Sum, transposed)                  \
    KERNEL name(const Stored *a, const Stored *b, const Sum *c, Sum *d) {     \
        with_wmma<M, N, K, Factor, Sum, transposed, Stored>(a, b, c, d);      \
    }

WMMA(wmma_f16, 16, 16, 16, half, half, float, false)
WMMA(wmma_f16_transposed, 8, 32, 16, half, half, half, true)
WMMA(wmma_bf16, 32, 8, 16, __nv_bfloat16, __nv_bfloat16, float, false)
WMMA(wmma_tf32_transposed, 16, 16, 8, precision::tf32, float, float, true)
WMMA(wmma_f64, 8, 8, 4, double, double, double, false)
WMMA(wmma_s8_transposed, 16, 16, 16, signed char, signed char, int, true)
WMMA(wmma_u4, 8, 8, 32, experimental::precision::u4, void, int, false)

// The names that the PTX ISA uses for a lane's place.
#define GROUP (threadIdx.x >> 2)
#define IN_GROUP (threadIdx.x % 4)

#define SUMS(Sum)                                                                          \
    Sum s[4] = {c[GROUP][2 * IN_GROUP], c[GROUP][2 * IN_GROUP + 1], c[GROUP + 8][2 * IN_GROUP], \
                c[GROUP + 8][2 * IN_GROUP + 1]}
#define STORE_SUMS                                                      \
    d[GROUP][2 * IN_GROUP] = s[0], d[GROUP][2 * IN_GROUP + 1] = s[1];   \
    d[GROUP + 8][2 * IN_GROUP] = s[2], d[GROUP + 8][2 * IN_GROUP + 1] = s[3]

// A row of a or a column of b fills 8 registers.
#define LONG_MMA(name, shape, types, Word, word, Sum, sum)                                           \
    KERNEL name(const Word (*a)[8], const Word (*b)[8], const Sum (*c)[8], Sum (*d)[8]) {            \
        SUMS(Sum);                                                                                   \
        asm("mma.sync.aligned." shape ".row.col." types                                              \
            " {%0, %1, %2, %3}, {%4, %5, %6, %7}, {%8, %9}, {%0, %1, %2, %3};"                       \
            : "+" sum(s[0]), "+" sum(s[1]), "+" sum(s[2]), "+" sum(s[3])                             \
            : word(a[GROUP][IN_GROUP]), word(a[GROUP + 8][IN_GROUP]), word(a[GROUP][IN_GROUP + 4]),  \
              word(a[GROUP + 8][IN_GROUP + 4]), word(b[GROUP][IN_GROUP]), word(b[GROUP][IN_GROUP + 4])); \
        STORE_SUMS;                                                                                  \
    }

LONG_MMA(mma_bf16, "m16n8k16", "f32.bf16.bf16.f32", u32, "r", float, "f")
LONG_MMA(mma_tf32, "m16n8k8", "f32.tf32.tf32.f32", u32, "r", float, "f")
LONG_MMA(mma_f64, "m16n8k8", "f64.f64.f64.f64", double, "d", double, "d")
LONG_MMA(mma_s8_u8, "m16n8k32", "s32.s8.u8.s32", u32, "r", int, "r")
LONG_MMA(mma_s4, "m16n8k64", "s32.s4.s4.s32", u32, "r", int, "r")
LONG_MMA(mma_e4m3_e5m2, "m16n8k32", "f32.e4m3.e5m2.f32", u32, "r", float, "f")

// Four products of 8 x 8 x 4, each in two quads. Here a lies column by column, and b row by row.
KERNEL mma_quads(const half (*a)[4][8], const half (*b)[4][8], const half (*c)[8][8], float (*d)[8][8]) {
    int lane = threadIdx.x, product = lane / 4 % 4, high = lane < 16 ? 0 : 4;
    uint2 left = *(const uint2 *)&a[product][lane % 4][high];
    uint2 right = *(const uint2 *)&b[product][lane % 4][high];
    uint4 sum = *(const uint4 *)c[product][lane % 4 + high];
    float s[8];
    asm("mma.sync.aligned.m8n8k4.col.row.f32.f16.f16.f16 {%0, %1, %2, %3, %4, %5, %6, %7}, "
        "{%8, %9}, {%10, %11}, {%12, %13, %14, %15};"
        : "=f"(s[0]), "=f"(s[1]), "=f"(s[2]), "=f"(s[3]), "=f"(s[4]), "=f"(s[5]), "=f"(s[6]), "=f"(s[7])
        : "r"(left.x), "r"(left.y), "r"(right.x), "r"(right.y), "r"(sum.x), "r"(sum.y), "r"(sum.z), "r"(sum.w));
    for (int i = 0; i < 8; i++) {
        d[product][(lane & 1) + (i & 2) + high][(i & 4) + (lane & 2) + (i & 1)] = s[i];
    }
}

__device__ u32 shared_address(const void *pointer) { return __cvta_generic_to_shared(pointer); }

// As a real kernel does it, with no lane's place spelled out. Each warp takes 16 rows of a
// 32 x 8 x 16 product, whose b lies row by row. Only the first `depth` columns of a are read.
KERNEL pipeline(const half (*a)[16], const half (*b)[8], half (*d)[8], int depth) {
    __shared__ __align__(16) half left[32][16], right[16][8], out[32][8];
    int thread = threadIdx.x, lane = thread % 32, first = thread / 32 * 16, column = thread % 2 * 8;
    asm volatile("cp.async.cg.shared.global.L2::128B [%0], [%1], 16, %2;" ::"r"(shared_address(&left[thread / 2][column])),
                 "l"(&a[thread / 2][column]), "r"(2 * min(max(depth - column, 0), 8)));
    if (thread < 16) {
        asm volatile("cp.async.ca.shared.global [%0], [%1], 16;" ::"r"(shared_address(right[thread])), "l"(b[thread]));
    }
    asm volatile("cp.async.wait_all;");
    __syncthreads();

    u32 x[4], y[2], s[2] = {};
    asm volatile("ldmatrix.sync.aligned.m8n8.x4.shared.b16 {%0, %1, %2, %3}, [%4];"
                 : "=r"(x[0]), "=r"(x[1]), "=r"(x[2]), "=r"(x[3])
                 : "r"(shared_address(&left[first + lane % 16][lane / 16 * 8])));
    // The upper lanes' addresses are out of bounds, and unused.
    asm volatile("ldmatrix.sync.aligned.m8n8.x2.trans.b16 {%0, %1}, [%2];"
                 : "=r"(y[0]), "=r"(y[1]) : "l"(lane < 16 ? right[lane] : nullptr));
    asm("mma.sync.aligned.m16n8k16.row.col.f16.f16.f16.f16 {%0, %1}, {%2, %3, %4, %5}, {%6, %7}, {%0, %1};"
        : "+r"(s[0]), "+r"(s[1]) : "r"(x[0]), "r"(x[1]), "r"(x[2]), "r"(x[3]), "r"(y[0]), "r"(y[1]));
    // Transposed twice.
    for (u32 &tile : s) asm("movmatrix.sync.aligned.m8n8.trans.b16 %0, %0;" : "+r"(tile));
    asm volatile("stmatrix.sync.aligned.m8n8.x2.trans.shared.b16 [%0], {%1, %2};"
                 ::"r"(shared_address(out[first + lane % 16])), "r"(s[0]), "r"(s[1]) : "memory");
    __syncthreads();
    if (thread < 32) *(uint4 *)d[thread] = *(uint4 *)out[thread];
}
