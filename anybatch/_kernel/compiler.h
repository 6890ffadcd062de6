/* All that differs between compilers. The other files are standard C11, with the processors' own
 * intrinsics. Two definitions serve the checks: ANYBATCH_PORTABLE selects the plain loops that
 * other processors run, and ANYBATCH_NO_GNU makes GCC take the branch that MSVC takes. */
#pragma once

#include <stdbool.h>
#include <stdint.h>
#include <stdlib.h>

#if defined(ANYBATCH_PORTABLE) || defined(_M_ARM64EC) /* the latter only emulates x86 */
#define X86 0
#define NEON 0
#elif defined(__x86_64__) || defined(_M_X64)
#include <immintrin.h>
#define X86 1
#define NEON 0
#elif defined(__AARCH64EL__) || defined(_M_ARM64)
#include <arm_neon.h>
#define X86 0
#define NEON 1
#else
#define X86 0
#define NEON 0
#endif

/* SPECIALIZED   marks a loop that is written once and compiled anew for each constant argument.
 * VECTORIZED    marks a function that may only run where `has_vectors` is true.
 * UNROLLED      precedes a loop of at most four rounds whose arrays belong in registers.
 * PREFETCH      asks for the cache line at an address, which need not be valid.
 * REVERSE_BYTES reverses those of a uint64_t. */

#if defined(__GNUC__) && !defined(ANYBATCH_NO_GNU)

#define SPECIALIZED static inline __attribute__((always_inline))
#define UNROLLED _Pragma("GCC unroll 4")
#define PREFETCH(address) __builtin_prefetch(address)
#define REVERSE_BYTES(bits) __builtin_bswap64(bits)

static inline bool add_overflows(int64_t a, int64_t b, int64_t *sum)
{
    return __builtin_add_overflow(a, b, sum);
}

#if X86
#define VECTORIZED __attribute__((target("avx2")))

static inline bool detect_avx2(void)
{
    return __builtin_cpu_supports("avx2");
}

static inline bool detect_amd(void)
{
    return __builtin_cpu_is("amd");
}
#else
#define VECTORIZED
#endif

#else

#include <intrin.h>

#ifdef _MSC_VER
#define SPECIALIZED static __forceinline
#else
#define SPECIALIZED static inline
#endif
#define VECTORIZED /* MSVC takes any intrinsic in any function */
#define UNROLLED
#define REVERSE_BYTES(bits) _byteswap_uint64(bits)

static inline bool add_overflows(int64_t a, int64_t b, int64_t *sum)
{
    *sum = (int64_t)((uint64_t)a + (uint64_t)b);
    return (*sum < a) != (b < 0);
}

#if X86
#define PREFETCH(address) _mm_prefetch(address, _MM_HINT_T0)

static inline bool detect_avx2(void)
{
    enum { EAX, EBX, ECX, OSXSAVE = 1 << 27, AVX2 = 1 << 5, SSE_AND_AVX_STATE = 6 };
    int leaves[4], features[4], extended[4];
    __cpuidex(leaves, 0, 0);
    __cpuidex(features, 1, 0);
    __cpuidex(extended, 7, 0);
    /* The system must also save the wide registers when it switches threads. */
    return leaves[EAX] >= 7 && extended[EBX] & AVX2 && features[ECX] & OSXSAVE &&
           (_xgetbv(0) & SSE_AND_AVX_STATE) == SSE_AND_AVX_STATE;
}

static inline bool detect_amd(void)
{
    enum { EBX = 1, AUTH = 0x68747541 }; /* the start of "AuthenticAMD" */
    int vendor[4];
    __cpuidex(vendor, 0, 0);
    return vendor[EBX] == AUTH;
}
#elif NEON
#define PREFETCH(address) __prefetch(address)
#else
#define PREFETCH(address) (void)(address)
#endif

#endif

#if X86
extern bool has_vectors; /* set once, by the import */
#else
#define has_vectors NEON
#define detect_amd() false
#endif
