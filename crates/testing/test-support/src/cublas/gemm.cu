// The kernel of the stand-in for cuBLAS: one thread for each element of a column-major product.

#include <cuda_bf16.h>
#include <cuda_fp16.h>
#include <library_types.h>

struct Matrix {
    char* start;
    long long type, row_stride, column_stride, batch_stride;

    __device__ long long place(int batch, int row, int column) const {
        return batch * batch_stride + row * row_stride + column * column_stride;
    }

    __device__ double load(long long at) const {
        if (type == CUDA_R_16F) return __half2float(((__half*)start)[at]);
        if (type == CUDA_R_16BF) return __bfloat162float(((__nv_bfloat16*)start)[at]);
        return type == CUDA_R_32F ? ((float*)start)[at] : ((double*)start)[at];
    }

    __device__ void store(long long at, double value) const {
        if (type == CUDA_R_16F) ((__half*)start)[at] = __float2half((float)value);
        else if (type == CUDA_R_16BF) ((__nv_bfloat16*)start)[at] = __float2bfloat16((float)value);
        else if (type == CUDA_R_32F) ((float*)start)[at] = (float)value;
        else ((double*)start)[at] = value;
    }
};

extern "C" __global__ void gemm(Matrix a, Matrix b, Matrix c, int k, double alpha, double beta,
                                char* workspace_end) {
    int row = threadIdx.x, column = blockIdx.x, batch = blockIdx.y;
    // So that the checker sees a workspace that is shared, freed or too short.
    if (row + column + batch == 0) workspace_end[-1] = 1;
    double sum = 0;
#pragma unroll 1
    for (int i = 0; i < k; i++) sum += a.load(a.place(batch, row, i)) * b.load(b.place(batch, i, column));
    long long at = c.place(batch, row, column);
    c.store(at, alpha * sum + (beta == 0 ? 0 : beta * c.load(at)));
}
