// Says whether a type of ours, translated from Rust, can stand for one of cuda.h.

// Declares every version of each function, under the name that the driver exports.
#define __CUDA_API_VERSION_INTERNAL
#include <cuda.h>

#include <cstddef>
#include <cstdint>
#include <cstdio>
#include <type_traits>

template <class T> using Mut = T*;
template <class T> using Const = const T*;
template <class T, size_t N> using Array = T[N];
template <class Result, class... Parameters> using Function = Result (*)(Parameters...);

template <class Ours, class Theirs> constexpr bool agree();

template <class Ours, class Theirs> struct Signatures {
    static constexpr bool match() { return false; }
};

template <class R, class... Ours, class S, class... Theirs>
struct Signatures<R(Ours...), S(Theirs...)> {
    static constexpr bool match() {
        if constexpr (sizeof...(Ours) != sizeof...(Theirs)) {
            return false;
        } else {
            return agree<R, S>() && (agree<Ours, Theirs>() && ...);
        }
    }
};

template <class T> constexpr bool is_integer = std::is_integral_v<T> || std::is_enum_v<T>;

// Integers agree by width alone, since the sign changes nothing in a call.
template <class QualifiedOurs, class QualifiedTheirs> constexpr bool agree() {
    using Ours = std::remove_cv_t<QualifiedOurs>;
    using Theirs = std::remove_cv_t<QualifiedTheirs>;
    if constexpr (std::is_pointer_v<Ours> && std::is_pointer_v<Theirs>) {
        using A = std::remove_pointer_t<Ours>;
        using B = std::remove_pointer_t<Theirs>;
        bool writes_to_const = std::is_const_v<B> && !std::is_const_v<A>;
        return !writes_to_const && (std::is_void_v<A> || std::is_void_v<B> || agree<A, B>());
    } else if constexpr (std::is_pointer_v<Theirs>) {
        // A handle or a host address that we keep as a number.
        return std::is_same_v<Ours, uint64_t>;
    } else if constexpr (std::is_function_v<Ours>) {
        return Signatures<Ours, Theirs>::match();
    } else if constexpr (std::is_array_v<Ours> && std::is_array_v<Theirs>) {
        return std::extent_v<Ours> == std::extent_v<Theirs> &&
               agree<std::remove_extent_t<Ours>, std::remove_extent_t<Theirs>>();
    } else if constexpr (is_integer<Ours> && is_integer<Theirs>) {
        return sizeof(Ours) == sizeof(Theirs);
    } else {
        return std::is_same_v<Ours, Theirs>;
    }
}

inline void expect(bool holds, const char* otherwise) {
    if (!holds) puts(otherwise);
}

inline void expect_value(long long ours, long long theirs, const char* what) {
    if (ours != theirs) printf("%s is %lld, and in the header %lld\n", what, ours, theirs);
}
