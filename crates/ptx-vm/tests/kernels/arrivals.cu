// nvcc: -arch=compute_90
// `cuda::barrier`, which is an `mbarrier` when it lies in shared memory.
#include <cuda/barrier>

#include "common.cuh"

#pragma nv_diag_suppress static_var_with_dynamic_init

// In each round, every thread adds the value of one in another warp. The last warp leaves after one.
KERNEL relay(const int *in, int *out) {
    __shared__ cuda::barrier<cuda::thread_scope_block> barrier;
    __shared__ int values[96];
    int thread = threadIdx.x, sum = 0;
    if (thread == 0) init(&barrier, 96);
    __syncthreads();
    cuda::memcpy_async(&values[thread], &in[thread], cuda::aligned_size_t<4>(4), barrier);
    if (thread >= 64) return barrier.arrive_and_drop();
    barrier.arrive_and_wait();
#pragma unroll 1
    for (int round = 0; round < 3; round++) {
        sum += values[round == 0 ? thread + 32 : thread ^ 32];
        auto token = barrier.arrive();
        barrier.wait(std::move(token));
        values[thread] = sum;
        barrier.arrive_and_wait();
    }
    out[thread] = sum;
}
