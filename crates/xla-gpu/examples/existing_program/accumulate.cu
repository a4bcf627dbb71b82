// The kernel that the cudarc and cust programs already have.
extern "C" __global__ void accumulate(float* sum, const float* batch, unsigned len) {
    unsigned i = blockIdx.x * blockDim.x + threadIdx.x;
    if (i < len) sum[i] += batch[i];
}
