#define KERNEL extern "C" __global__ void

typedef unsigned char u8;
typedef unsigned int u32;
typedef long long i64;
typedef unsigned long long u64;

#define GLOBAL_INDEX (blockIdx.x * blockDim.x + threadIdx.x)
#define ALL_LANES 0xffffffffu
