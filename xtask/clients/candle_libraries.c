// Stands in for cuBLAS and cuRAND, which are machine code. Without their handles candle cannot open
// a device, and many of its tests hold a kernel's result to a product from cuBLAS. The host does the work.
#include <math.h>
#include <stddef.h>
#include <stdlib.h>

enum { CUBLAS_EXECUTION_FAILED = 13, CUBLAS_NOT_SUPPORTED = 15 };
enum { CURAND_ALLOCATION_FAILED = 102, CURAND_LAUNCH_FAILURE = 201 };
enum { CUDA_R_32F = 0, CUDA_R_16BF = 14 };

int cuMemcpyDtoHAsync_v2(void *to, const void *from, size_t bytes, void *stream);
int cuMemcpyHtoDAsync_v2(void *to, const void *from, size_t bytes, void *stream);
int cuStreamSynchronize(void *stream);

// A handle holds its stream.
int cublasCreate_v2(void ***handle) { return (*handle = calloc(1, sizeof(void *))) ? 0 : CUBLAS_EXECUTION_FAILED; }
int cublasDestroy_v2(void **handle) { return free(handle), 0; }
int cublasSetStream_v2(void **handle, void *stream) { return *handle = stream, 0; }
int cublasDgemmStridedBatched(void) { return CUBLAS_NOT_SUPPORTED; }

typedef union {
    float value;
    unsigned bits;
} Single;

static float element(const void *values, size_t index, size_t size) {
    if (size == 4) return ((const float *)values)[index];
    return (Single){.bits = (unsigned)((const unsigned short *)values)[index] << 16}.value;
}

// Only as candle calls it: on one type, with nothing to add, and with a contiguous result.
int cublasGemmStridedBatchedEx(void **handle, int a_is_transposed, int b_is_transposed, int m, int n, int k,
                               const float *alpha, const char *a, int type, int lda, long long a_stride,
                               const char *b, int b_type, int ldb, long long b_stride, const float *beta,
                               char *c, int c_type, int ldc, long long c_stride, int batches) {
    if ((type != CUDA_R_32F && type != CUDA_R_16BF) || b_type != type || c_type != type || *beta != 0 ||
        ldc != m || m == 0 || n == 0 || k == 0) {
        return CUBLAS_NOT_SUPPORTED;
    }
    size_t size = type == CUDA_R_32F ? 4 : 2;
    size_t a_down = a_is_transposed ? lda : 1, a_across = a_is_transposed ? 1 : lda;
    size_t b_down = b_is_transposed ? ldb : 1, b_across = b_is_transposed ? 1 : ldb;
    size_t a_bytes = size * ((m - 1) * a_down + (k - 1) * a_across + 1);
    size_t b_bytes = size * ((k - 1) * b_down + (n - 1) * b_across + 1), c_bytes = size * m * n;
    void *left = malloc(a_bytes), *right = malloc(b_bytes), *out = malloc(c_bytes);
    int failed = !left || !right || !out;
    for (int batch = 0; batch < batches && !failed; batch++) {
        failed = cuMemcpyDtoHAsync_v2(left, a + batch * a_stride * size, a_bytes, *handle) ||
                 cuMemcpyDtoHAsync_v2(right, b + batch * b_stride * size, b_bytes, *handle) ||
                 cuStreamSynchronize(*handle);
        for (size_t at = 0; at < (size_t)m * n && !failed; at++) {
            double sum = 0;
            for (size_t i = 0; i < k; i++) {
                sum += (double)element(left, at % m * a_down + i * a_across, size) *
                       element(right, i * b_down + at / m * b_across, size);
            }
            Single result = {*alpha * sum};
            if (size == 4) ((float *)out)[at] = result.value;
            else ((unsigned short *)out)[at] = (result.bits + 0x7fff + (result.bits >> 16 & 1)) >> 16;
        }
        failed = failed || cuMemcpyHtoDAsync_v2(c + batch * c_stride * size, out, c_bytes, *handle) ||
                 cuStreamSynchronize(*handle);
    }
    free(left), free(right), free(out);
    return failed ? CUBLAS_EXECUTION_FAILED : 0;
}

typedef struct {
    void *stream;
    unsigned short state[3];
} Generator;

int curandCreateGenerator(Generator **generator, int kind) {
    return (*generator = calloc(1, sizeof(Generator))) ? 0 : CURAND_ALLOCATION_FAILED;
}

int curandDestroyGenerator(Generator *generator) { return free(generator), 0; }
int curandSetStream(Generator *generator, void *stream) { return generator->stream = stream, 0; }

int curandSetPseudoRandomGeneratorSeed(Generator *generator, unsigned long long seed) {
    for (int word = 0; word < 3; word++) generator->state[word] = seed >> 16 * word;
    return 0;
}

static double uniform(Generator *generator) { return 1 - erand48(generator->state); }

static double normal(Generator *generator) {
    return sqrt(-2 * log(uniform(generator))) * cos(2 * M_PI * uniform(generator));
}

#define FILL(Float, value)                                                              \
    Float *values = malloc(count * sizeof(Float));                                      \
    if (!values) return CURAND_ALLOCATION_FAILED;                                       \
    for (size_t nth = 0; nth < count; nth++) values[nth] = value;                       \
    int failed = cuMemcpyHtoDAsync_v2(out, values, count * sizeof(Float), it->stream) || \
                 cuStreamSynchronize(it->stream);                                       \
    free(values);                                                                       \
    return failed ? CURAND_LAUNCH_FAILURE : 0

int curandGenerateUniform(Generator *it, void *out, size_t count) { FILL(float, uniform(it)); }
int curandGenerateUniformDouble(Generator *it, void *out, size_t count) { FILL(double, uniform(it)); }

int curandGenerateNormal(Generator *it, void *out, size_t count, float mean, float deviation) {
    FILL(float, mean + deviation * normal(it));
}

int curandGenerateNormalDouble(Generator *it, void *out, size_t count, double mean, double deviation) {
    FILL(double, mean + deviation * normal(it));
}
