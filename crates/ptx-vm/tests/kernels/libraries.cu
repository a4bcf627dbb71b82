// nvcc: -arch=compute_90
// Kernels made of NVIDIA's own header libraries, and so of their inline PTX.
#include <cooperative_groups.h>
#include <cooperative_groups/reduce.h>
#include <cuda_pipeline.h>

#include <cub/block/block_radix_sort.cuh>
#include <cub/block/block_scan.cuh>

#include "common.cuh"

KERNEL cub_radix_sort(int (*keys)[2]) {
    using Sort = cub::BlockRadixSort<int, 64, 2>;
    __shared__ Sort::TempStorage storage;
    int own[2] = {keys[threadIdx.x][0], keys[threadIdx.x][1]};
    Sort(storage).Sort(own);
    keys[threadIdx.x][0] = own[0], keys[threadIdx.x][1] = own[1];
}

KERNEL cub_scan(double *values) {
    using Scan = cub::BlockScan<double, 96, cub::BLOCK_SCAN_WARP_SCANS>;
    __shared__ Scan::TempStorage storage;
    Scan(storage).InclusiveSum(values[threadIdx.x], values[threadIdx.x]);
}

KERNEL tile_minimum(const int4 *in, int *out) {
    namespace cg = cooperative_groups;
    __shared__ int4 staged[64];
    __pipeline_memcpy_async(&staged[threadIdx.x], &in[threadIdx.x], sizeof(int4));
    __pipeline_commit();
    __pipeline_wait_prior(0);
    auto tile = cg::tiled_partition<16>(cg::this_thread_block());
    out[threadIdx.x] = cg::reduce(tile, staged[threadIdx.x].w, cg::less<int>());
}
