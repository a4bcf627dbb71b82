// Threads that work together: shared memory, barriers, shuffles, votes and atomics.
#include "common.cuh"

KERNEL saxpy(int n, float a, const float4 *__restrict__ x, float4 *y) {
    for (int i = GLOBAL_INDEX; i < n; i += gridDim.x * blockDim.x) {
        float4 p = x[i], q = y[i];
        y[i] = {fmaf(a, p.x, q.x), fmaf(a, p.y, q.y), fmaf(a, p.z, q.z), fmaf(a, p.w, q.w)};
    }
}

KERNEL coordinates(u32 *out) {
    u32 block = (blockIdx.z * gridDim.y + blockIdx.y) * gridDim.x + blockIdx.x;
    u32 thread = (threadIdx.z * blockDim.y + threadIdx.y) * blockDim.x + threadIdx.x;
    u32 index = block * blockDim.x * blockDim.y * blockDim.z + thread;
    out[index] = index << 5 | __shfl_sync(ALL_LANES, thread, 0) + warpSize - 1 - thread;
}

KERNEL __launch_bounds__(256) matmul(const float *a, const float *b, float *c, int m, int k, int n) {
    __shared__ float left[16][16], right[16][17];
    int x = threadIdx.x, y = threadIdx.y, row = blockIdx.y * 16 + y, column = blockIdx.x * 16 + x;
    float sum = 0;
    for (int tile = 0; tile < k; tile += 16) {
        left[y][x] = row < m && tile + x < k ? a[row * k + tile + x] : 0;
        right[y][x] = column < n && tile + y < k ? b[(tile + y) * n + column] : 0;
        __syncthreads();
        for (int i = 0; i < 16; i++) sum = fmaf(left[y][i], right[i][x], sum);
        __syncthreads();
    }
    if (row < m && column < n) c[row * n + column] = sum;
}

KERNEL bitonic_sort(int *data) {
    extern __shared__ int keys[];
    u32 t = threadIdx.x;
    keys[t] = data[GLOBAL_INDEX];
    for (u32 size = 2; size <= blockDim.x; size *= 2)
        for (u32 stride = size / 2; stride > 0; stride /= 2) {
            __syncthreads();
            u32 other = t ^ stride;
            if (other > t && (keys[t] > keys[other]) == ((t & size) == 0)) {
                int kept = keys[t];
                keys[t] = keys[other];
                keys[other] = kept;
            }
        }
    __syncthreads();
    data[GLOBAL_INDEX] = keys[t];
}

KERNEL prefix_sum(i64 *data) {
    __shared__ i64 totals[32];
    u32 lane = threadIdx.x % 32, warp = threadIdx.x / 32;
    i64 sum = data[threadIdx.x];
    for (u32 by = 1; by < 32; by *= 2) {
        i64 below = __shfl_up_sync(ALL_LANES, sum, by);
        if (lane >= by) sum += below;
    }
    if (lane == 31) totals[warp] = sum;
    __syncthreads();
    for (u32 earlier = 0; earlier < warp; earlier++) sum += totals[earlier];
    data[threadIdx.x] = sum;
}

KERNEL softmax(float *rows, int width) {
    float *row = rows + blockIdx.x * width, top = -1e30f, sum = 0;
    for (int i = threadIdx.x; i < width; i += 32) top = fmaxf(top, row[i]);
    for (int by = 16; by > 0; by /= 2) top = fmaxf(top, __shfl_xor_sync(ALL_LANES, top, by));
    for (int i = threadIdx.x; i < width; i += 32) sum += row[i] = expf(row[i] - top);
    for (int by = 16; by > 0; by /= 2) sum += __shfl_down_sync(ALL_LANES, sum, by);
    sum = __shfl_sync(ALL_LANES, sum, 0);
    for (int i = threadIdx.x; i < width; i += 32) row[i] /= sum;
}

KERNEL votes(const u32 *in, u32 (*out)[9]) {
    u32 lane = threadIdx.x % 32, x = in[threadIdx.x], *o = out[threadIdx.x];
    u32 octet = 0xffu << (lane & 24);
    o[0] = __ballot_sync(ALL_LANES, x & 1);
    o[1] = __any_sync(octet, x == 0);
    o[2] = __all_sync(octet, x != 1);
    o[3] = __match_any_sync(ALL_LANES, x);
    o[4] = __shfl_down_sync(octet, x, 3, 8);
    o[5] = __syncthreads_count(x > 4);
    o[6] = __syncthreads_and(x < 9) + 2 * __syncthreads_or(x == 7);
    // The two sides meet each other, at different instructions.
    if (lane % 2) o[7] = __shfl_xor_sync(ALL_LANES, x + 100, 1);
    else o[7] = __shfl_xor_sync(ALL_LANES, x, 1) * 2;
    o[8] = 0;
    if (x % 3 == 0) o[8] = __activemask();
}

KERNEL collatz(u32 (*out)[2]) {
    u32 steps = 0;
    for (u64 n = GLOBAL_INDEX + 1; n != 1; steps++) n = n % 2 ? 3 * n + 1 : n / 2;
    out[GLOBAL_INDEX][0] = steps;
    out[GLOBAL_INDEX][1] = __activemask();
}

KERNEL histogram(const u8 *bytes, int n, u32 *counts) {
    __shared__ u32 local[256];
    for (int i = threadIdx.x; i < 256; i += blockDim.x) local[i] = 0;
    __syncthreads();
    for (int i = GLOBAL_INDEX; i < n; i += gridDim.x * blockDim.x) atomicAdd(&local[bytes[i]], 1);
    __syncthreads();
    for (int i = threadIdx.x; i < 256; i += blockDim.x) atomicAdd(&counts[i], local[i]);
}

KERNEL atomics(const int *in, int *ints, double *sums) {
    int x = in[GLOBAL_INDEX];
    atomicMin(&ints[0], x);
    atomicMax((u32 *)&ints[1], x);
    atomicXor(&ints[2], x);
    atomicOr(&ints[3], 1 << (x & 14));
    atomicSub(&ints[4], x);
    atomicInc((u32 *)&ints[5], 6);
    atomicDec((u32 *)&ints[6], 6);
    atomicAdd((float *)&ints[7], x % 100);
    atomicAdd(&sums[0], x);
    u64 *slot = (u64 *)&sums[1], seen = *slot, expected;
    do {
        expected = seen;
        seen = atomicCAS(slot, expected, __double_as_longlong(__longlong_as_double(expected) + x));
    } while (seen != expected);
}

KERNEL spin_lock(int *lock, volatile int *counter) {
    while (atomicCAS(lock, 0, 1) != 0) {}
    __threadfence();
    *counter += 1;
    __threadfence();
    atomicExch(lock, 0);
}

// Each block waits for the one after it, so the first to start is the last to finish.
KERNEL relay(volatile u32 *turn, u32 *order) {
    u32 place = gridDim.x - 1 - blockIdx.x;
    if (threadIdx.x == 0)
        while (*turn != place) __nanosleep(20);
    __syncthreads();
    if (threadIdx.x == blockDim.x - 1) order[place] = blockIdx.x, *turn = place + 1;
}

// Warp 1 hands values to warp 0 through a pair of named barriers. Warp 2 takes no part.
KERNEL hand_over(u32 *out) {
    __shared__ u32 slot[32];
    u32 lane = threadIdx.x % 32, warp = threadIdx.x / 32, sum = 0;
    for (u32 round = 1; round <= 4 && warp < 2; round++) {
        if (warp == 1) {
            asm volatile("bar.sync 1, 64;" ::: "memory");
            slot[lane] = round * lane;
            asm volatile("bar.arrive 2, 64;" ::: "memory");
        } else {
            asm volatile("bar.arrive 1, 64;\n\tbar.sync 2, 64;" ::: "memory");
            sum += slot[31 - lane];
        }
    }
    if (warp == 0) out[lane] = sum;
}
