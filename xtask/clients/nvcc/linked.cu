// A kernel that calls a function of another file, which takes -rdc=true.

#include "cases.h"

extern __device__ int scale(int value);

__global__ void apply(int* values) { values[threadIdx.x] = scale(values[threadIdx.x]); }

CASE(calls_across_files) {
    int* values = upload({1, 2});
    apply<<<1, 2>>>(values);
    OK(cudaGetLastError());
    EXPECT(download(values, 2) == Ints({3, 6}));
}
