// A program made of cases. It runs the one that its argument names, or else lists them.

#include <cuda_runtime.h>

#include <cstdio>
#include <cstdlib>
#include <map>
#include <string>
#include <vector>

#define EXPECT(condition) \
    if (!(condition)) std::printf("%s:%d: not so: %s\n", __FILE__, __LINE__, #condition), std::exit(1)

#define FAILS(expected, ...) \
    if (cudaError_t found = (__VA_ARGS__); found != (expected)) \
        std::printf("%s:%d: %s\n", __FILE__, __LINE__, cudaGetErrorName(found)), std::exit(1)

#define OK(...) FAILS(cudaSuccess, __VA_ARGS__)

static std::map<std::string, void (*)()> cases;

#define CASE(name) \
    static void name(); \
    static bool has_##name = cases.emplace(#name, name).second; \
    static void name()

using Ints = std::vector<int>;

inline int* upload(const Ints& values) {
    int* memory;
    OK(cudaMalloc(&memory, values.size() * sizeof(int)));
    OK(cudaMemcpy(memory, values.data(), values.size() * sizeof(int), cudaMemcpyHostToDevice));
    OK(cudaDeviceSynchronize());
    return memory;
}

inline Ints download(const int* memory, size_t count) {
    Ints values(count);
    OK(cudaMemcpy(values.data(), memory, count * sizeof(int), cudaMemcpyDeviceToHost));
    return values;
}

inline cudaStream_t new_stream() {
    cudaStream_t stream;
    OK(cudaStreamCreateWithFlags(&stream, cudaStreamNonBlocking));
    return stream;
}

int main(int count, char** arguments) {
    if (count > 1) {
        cases.at(arguments[1])();
        return 0;
    }
    for (const auto& entry : cases) std::puts(entry.first.c_str());
}
