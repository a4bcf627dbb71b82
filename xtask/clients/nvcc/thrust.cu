// NVIDIA's Thrust, whose algorithms are CUB's kernels and host code, against the standard library.

#include <thrust/device_vector.h>
#include <thrust/reduce.h>
#include <thrust/scan.h>
#include <thrust/sort.h>
#include <thrust/transform.h>

#include <algorithm>
#include <numeric>

#include "cases.h"

template <typename Device, typename Host>
static void compare(Device on_device, Host on_host) {
    Ints expected(20000);
    for (size_t index = 0; index < expected.size(); index++) expected[index] = index * 7919 % 1009;
    thrust::device_vector<int> values = expected;
    on_device(values.begin(), values.end());
    on_host(expected.begin(), expected.end());
    EXPECT(download(values.data().get(), values.size()) == expected);
}

CASE(transforms) {
    compare([](auto a, auto b) { thrust::transform(a, b, a, cuda::std::negate<int>()); },
            [](auto a, auto b) { std::transform(a, b, a, std::negate<int>()); });
}

CASE(reduces) {
    compare([](auto a, auto b) { *a = thrust::reduce(a, b); }, [](auto a, auto b) { *a = std::reduce(a, b); });
}

CASE(scans) {
    compare([](auto a, auto b) { thrust::inclusive_scan(a, b, a); },
            [](auto a, auto b) { std::partial_sum(a, b, a); });
}

CASE(sorts) {
    compare([](auto a, auto b) { thrust::sort(a, b); }, [](auto a, auto b) { std::sort(a, b); });
}
