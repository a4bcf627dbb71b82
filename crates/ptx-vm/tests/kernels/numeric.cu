// One thread for each element: arithmetic, conversions and the math library.
#include <cuda_bf16.h>
#include <cuda_fp16.h>

#include "common.cuh"

KERNEL integers(const int *a, const int *b, int (*out)[12]) {
    int i = GLOBAL_INDEX, x = a[i], y = b[i], *o = out[i];
    o[0] = x / y;
    o[1] = x % y;
    o[2] = (u32)x / (u32)y;
    o[3] = x / 7;
    o[4] = __mulhi(x, y);
    o[5] = __umulhi(x, y);
    o[6] = min(x, y) ^ max((u32)x, (u32)y);
    o[7] = __sad(x, y, 3);
    o[8] = __mul24(x, y);
    o[9] = __dp4a(x, y, 5);
    o[10] = (short)x * (signed char)y;
    o[11] = __hadd(x, y);
}

KERNEL bits(const u32 *a, const u32 *b, u32 (*out)[10]) {
    u32 i = GLOBAL_INDEX, x = a[i], y = b[i], *o = out[i];
    o[0] = __popc(x);
    o[1] = __clz(x);
    o[2] = __ffs(x);
    o[3] = __brev(x);
    o[4] = __byte_perm(x, y, 0x6240);
    o[5] = __funnelshift_l(x, x, y);
    o[6] = __funnelshift_rc(x, y, y % 40);
    o[7] = (int)x >> (y % 32);
    o[8] = (x >> 5) & 0x3ff;
    o[9] = (x & y) | (~x & 0x5a5a5a5a);
}

KERNEL wide_integers(const u64 *a, const u64 *b, u64 (*out)[8]) {
    u64 i = GLOBAL_INDEX, x = a[i], y = b[i], *o = out[i];
    unsigned __int128 big = ((unsigned __int128)x << 64 | y) * (y | 1) + x;
    o[0] = big;
    o[1] = big >> 64;
    o[2] = big % (x | 1);
    o[3] = (i64)x / (i64)y;
    o[4] = x % y;
    o[5] = __mul64hi(x, y);
    o[6] = __clzll(x) + __popcll(y);
    o[7] = x << (y % 64) | x >> (-y % 64);
}

KERNEL conversions(const float *in, double (*out)[9]) {
    float x = in[GLOBAL_INDEX];
    double *o = out[GLOBAL_INDEX];
    o[0] = __float2int_rz(x);
    o[1] = __float2int_rn(x);
    o[2] = __float2uint_ru(x);
    o[3] = __float2ll_rd(x);
    o[4] = roundf(x);
    o[5] = rintf(x);
    o[6] = floorf(x);
    o[7] = __saturatef(x);
    o[8] = (float)((double)x / 3);
}

#define MATH(o, x, y)                                                                             \
    o[0] = sin(x), o[1] = cos(x), o[2] = tan(x), o[3] = exp(y), o[4] = log(fabs(x));              \
    o[5] = pow(fabs(x), y), o[6] = tanh(y), o[7] = atan2(x, y), o[8] = erf(y), o[9] = cbrt(x);    \
    o[10] = x / y, o[11] = sqrt(fabs(x)), o[12] = fmod(x, y), o[13] = hypot(x, y);                \
    o[14] = rsqrt(fabs(x)), o[15] = expm1(y), o[16] = asinh(x), o[17] = acos(y / 4)

KERNEL math_f32(const float *a, const float *b, float (*out)[18]) {
    float x = a[GLOBAL_INDEX], y = b[GLOBAL_INDEX], *o = out[GLOBAL_INDEX];
    MATH(o, x, y);
}

KERNEL math_f64(const double *a, const double *b, double (*out)[18]) {
    double x = a[GLOBAL_INDEX], y = b[GLOBAL_INDEX], *o = out[GLOBAL_INDEX];
    MATH(o, x, y);
}

KERNEL fast_math(const float *in, float (*out)[5]) {
    float x = in[GLOBAL_INDEX], *o = out[GLOBAL_INDEX];
    o[0] = __sinf(x), o[1] = __cosf(x), o[2] = __expf(x), o[3] = __logf(x), o[4] = __fdividef(3, x);
}

template <class Scalar, class Pair>
__device__ void narrow(const Pair *a, const Pair *b, Pair (*out)[6]) {
    Pair x = a[GLOBAL_INDEX], y = b[GLOBAL_INDEX], *o = out[GLOBAL_INDEX];
    o[0] = __hadd2(x, y);
    o[1] = __hmul2(x, y);
    o[2] = __hmax2(__hneg2(x), __habs2(y));
    o[3] = __hlt2(x, y);
    o[4] = Pair(Scalar(float(x.y) * 0.3f), __hsub(x.x, y.y));
    o[5] = Pair(Scalar((int)x.x), x.y > y.y ? x.x : y.x);
}

KERNEL halves(const __half2 *a, const __half2 *b, __half2 (*out)[6]) { narrow<__half>(a, b, out); }

KERNEL brain_floats(const __nv_bfloat162 *a, const __nv_bfloat162 *b, __nv_bfloat162 (*out)[6]) {
    narrow<__nv_bfloat16>(a, b, out);
}
