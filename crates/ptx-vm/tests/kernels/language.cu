// C++ on the device: calls, structs, pointers, variables, printf and assert.
#include <assert.h>
#include <stdio.h>

#include "common.cuh"

struct Affine {
    char shift;
    double scale;
    short offsets[6];
};

struct Span {
    double low, high;
    u8 tag;
};

__device__ __noinline__ Span widen(Affine affine, int i) {
    double middle = affine.scale * i + affine.offsets[i % 6];
    return {middle - affine.shift, middle + affine.shift, (u8)(i * 7)};
}

KERNEL by_value(u8 first, const __grid_constant__ Affine affine, short last, double (*out)[3]) {
    Span span = widen(affine, threadIdx.x);
    double *o = out[threadIdx.x];
    o[0] = span.low + first, o[1] = span.high + last, o[2] = span.tag + affine.offsets[span.tag % 6];
}

__device__ __noinline__ u32 fibonacci(u32 n) { return n < 2 ? n : fibonacci(n - 1) + fibonacci(n - 2); }

KERNEL recursion(u32 *out) { out[threadIdx.x] = fibonacci(threadIdx.x % 13); }

struct Shape {
    int side;
    __device__ virtual int area() const = 0;
};
struct Square : Shape {
    __device__ int area() const override { return side * side; }
};
struct Cube : Shape {
    __device__ int area() const override { return 6 * side * side; }
};
__device__ __noinline__ int area_of(const Shape *shape) { return shape->area(); }
__device__ int twice(int x) { return 2 * x; }
__device__ int negated(int x) { return -x; }
__device__ int (*operations[2])(int) = {twice, negated};

KERNEL indirect_calls(int *out) {
    Square square;
    Cube cube;
    Shape *shape = threadIdx.x % 3 ? (Shape *)&square : &cube;
    shape->side = threadIdx.x;
    out[threadIdx.x] = operations[threadIdx.x % 2](area_of(shape));
}

KERNEL stack_machine(const u8 *program, int length, u32 *out) {
    u32 x = threadIdx.x;
    for (int at = 0; at < length; at++) switch ((program[at] + threadIdx.x) % 10) {
            case 0: x += 17; break;
            case 1: x *= 3; break;
            case 2: x ^= x >> 3;  // Falls through.
            case 3: x -= at; break;
            case 4: x = ~x; break;
            case 5: x <<= 1; continue;
            case 6: x /= 5; break;
            case 7: at++; break;
            case 8: x |= 64; break;
            default: x %= 1000;
        }
    out[threadIdx.x] = x;
}

KERNEL local_median(const short (*in)[15], short *out) {
    short sorted[15];
    for (int i = 0; i < 15; i++) {
        int at = i;
        for (; at > 0 && sorted[at - 1] > in[threadIdx.x][i]; at--) sorted[at] = sorted[at - 1];
        sorted[at] = in[threadIdx.x][i];
    }
    out[threadIdx.x] = sorted[7];
}

__device__ __noinline__ int bump(int *anywhere) {
    *anywhere += 5;
    return __isShared(anywhere) + 2 * __isLocal(anywhere) + 4 * __isGlobal(anywhere);
}

KERNEL generic_pointers(int *global, int *out) {
    __shared__ int shared[32];
    int t = threadIdx.x, local = 300;
    shared[t] = 200;
    int space = bump(t % 3 == 0 ? &global[t] : t % 3 == 1 ? &shared[t] : &local);
    out[t] = space * 10000 + global[t] + 2 * shared[t] + 3 * local;
}

struct __attribute__((packed)) Tagged {
    char tag;
    const int *pointer;
};
__constant__ float taps[3] = {0.25f, 0.5f, 0.25f};
__device__ int primes[2][3] = {{2, 3, 5}, {7, 11}};
__device__ const int *second_row = primes[1];
__device__ Tagged tagged = {9, &primes[0][2]};
__device__ u32 launches;

KERNEL variables(const float *in, float *out) {
    int t = threadIdx.x;
    float sum = second_row[t % 3] + *tagged.pointer * tagged.tag;
    for (int i = 0; i < 3; i++) sum += taps[(i + t) % 3] * in[t + i];
    out[t] = sum;
    if (t == 0) launches++;
}

KERNEL print(double x, const char *word) {
    printf("thread %u: [%5d|%-5d|%+05d|%#x|%llu|%hd|%c|%%]\n", threadIdx.x, -42, 42, 7, 255, 1ull << 40,
           70000, 'a' + threadIdx.x);
    if (threadIdx.x == 1)
        printf("%s %.2s %f %8.2f %.3e %g %g %G %a %*d\n", word, word, x, -x, x, x, 1e6 * x, 1e-9, 1.5, 4, 1);
}

KERNEL checked(const int *in) { assert(in[GLOBAL_INDEX] >= 0); }
