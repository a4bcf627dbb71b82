// Stands in for cuBLAS and cuRAND, which are machine code, and without whose handles candle cannot
// open a device. Every matrix product is refused, and random numbers come from the host.
#include <math.h>
#include <stddef.h>
#include <stdlib.h>

enum { CUBLAS_NOT_SUPPORTED = 15, CURAND_ALLOCATION_FAILED = 102, CURAND_LAUNCH_FAILURE = 201 };

int cuMemcpyHtoDAsync_v2(void *to, const void *from, size_t bytes, void *stream);
int cuStreamSynchronize(void *stream);

int cublasCreate_v2(void **handle) { return *handle = handle, 0; }
int cublasDestroy_v2(void) { return 0; }
int cublasSetStream_v2(void) { return 0; }
int cublasGemmStridedBatchedEx(void) { return CUBLAS_NOT_SUPPORTED; }
int cublasDgemmStridedBatched(void) { return CUBLAS_NOT_SUPPORTED; }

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
