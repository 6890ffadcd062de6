/* The few operations that the vector loops are made of, for AVX2 and for NEON.
 *
 * A vector is two halves of 16 bytes. No operation moves a byte from one half to the other, since
 * AVX2's don't, and on NEON each half is a register. No address has to be aligned. */
#pragma once

#include "kernel.h"

#define OPERATION VECTORIZED SPECIALIZED

enum { HALF_BYTES = 16, VECTOR_BYTES = 32 };

#if X86

typedef __m256i Vector;

OPERATION Vector zero_vector(void)
{
    return _mm256_setzero_si256();
}

OPERATION Vector load_vector(const void *from)
{
    return _mm256_loadu_si256(from);
}

OPERATION Vector load_halves(const void *first, const void *second)
{
    return _mm256_set_m128i(_mm_loadu_si128(second), _mm_loadu_si128(first));
}

/* Loads one half into both. */
OPERATION Vector load_twice(const void *from)
{
    return _mm256_broadcastsi128_si256(_mm_loadu_si128(from));
}

OPERATION void store_vector(void *to, Vector vector)
{
    _mm256_storeu_si256(to, vector);
}

/* Where the places overlap, the second half wins. */
OPERATION void store_halves(void *first, void *second, Vector vector)
{
    _mm_storeu_si128(first, _mm256_castsi256_si128(vector));
    _mm_storeu_si128(second, _mm256_extracti128_si256(vector, 1));
}

/* The bitwise or. */
OPERATION Vector merge(Vector a, Vector b)
{
    return _mm256_or_si256(a, b);
}

/* Takes each byte from the place in its half that `places` gives, or a zero for place 0x80. */
OPERATION Vector pick_bytes(Vector vector, Vector places)
{
    return _mm256_shuffle_epi8(vector, places);
}

/* Takes items of `size` bytes from `a` and `b` in turn: the early or late ones of each half. */
OPERATION Vector interleave(Vector a, Vector b, int size, bool late)
{
    switch (size) {
    case 1: return late ? _mm256_unpackhi_epi8(a, b) : _mm256_unpacklo_epi8(a, b);
    case 2: return late ? _mm256_unpackhi_epi16(a, b) : _mm256_unpacklo_epi16(a, b);
    case 4: return late ? _mm256_unpackhi_epi32(a, b) : _mm256_unpacklo_epi32(a, b);
    default: return late ? _mm256_unpackhi_epi64(a, b) : _mm256_unpacklo_epi64(a, b);
    }
}

/* AVX2 has no minimum of 64 bits, and compares them only as signed. */
OPERATION Vector extreme_of_64_bits(Vector items, Vector bounds, bool is_signed, bool most)
{
    Vector bias = _mm256_set1_epi64x(is_signed ? 0 : INT64_MIN);
    Vector item = _mm256_xor_si256(items, bias), bound = _mm256_xor_si256(bounds, bias);
    Vector beyond = most ? _mm256_cmpgt_epi64(item, bound) : _mm256_cmpgt_epi64(bound, item);
    return _mm256_blendv_epi8(bounds, items, beyond);
}

#define EXTREME(type, a, b) (most ? _mm256_max_##type(a, b) : _mm256_min_##type(a, b))
#define FLOAT_EXTREME(type)    \
    _mm256_cast##type##_si256( \
        EXTREME(type, _mm256_castsi256_##type(items), _mm256_castsi256_##type(bounds)))

/* Returns the least of each item and its bound, or the most. An item that is NaN loses. */
OPERATION Vector extreme(Vector items, Vector bounds, Kind kind, bool most)
{
    switch (kind) {
    case U8: return EXTREME(epu8, items, bounds);
    case I8: return EXTREME(epi8, items, bounds);
    case U16: return EXTREME(epu16, items, bounds);
    case I16: return EXTREME(epi16, items, bounds);
    case U32: return EXTREME(epu32, items, bounds);
    case I32: return EXTREME(epi32, items, bounds);
    case F32: return FLOAT_EXTREME(ps);
    case F64: return FLOAT_EXTREME(pd);
    default: return extreme_of_64_bits(items, bounds, kind == I64, most);
    }
}

#elif NEON

typedef uint8x16_t Half;

typedef struct {
    Half first, second;
} Vector;

OPERATION Vector zero_vector(void)
{
    return (Vector){vdupq_n_u8(0), vdupq_n_u8(0)};
}

OPERATION Vector load_halves(const void *first, const void *second)
{
    return (Vector){vld1q_u8((const uint8_t *)first), vld1q_u8((const uint8_t *)second)};
}

OPERATION Vector load_vector(const void *from)
{
    return load_halves(from, (const char *)from + HALF_BYTES);
}

OPERATION Vector load_twice(const void *from)
{
    return load_halves(from, from);
}

OPERATION void store_halves(void *first, void *second, Vector vector)
{
    vst1q_u8((uint8_t *)first, vector.first);
    vst1q_u8((uint8_t *)second, vector.second);
}

OPERATION void store_vector(void *to, Vector vector)
{
    store_halves(to, (char *)to + HALF_BYTES, vector);
}

OPERATION Vector merge(Vector a, Vector b)
{
    return (Vector){vorrq_u8(a.first, b.first), vorrq_u8(a.second, b.second)};
}

OPERATION Vector pick_bytes(Vector vector, Vector places)
{
    return (Vector){vqtbl1q_u8(vector.first, places.first),
                    vqtbl1q_u8(vector.second, places.second)};
}

/* Applies an intrinsic to the bytes of `a` and `b` as items of `type`, and returns bytes. */
#define APPLY(name, type, result_type) \
    vreinterpretq_u8_##result_type(    \
        name##_##type(vreinterpretq_##type##_u8(a), vreinterpretq_##type##_u8(b)))

OPERATION Half interleave_half(Half a, Half b, int size, bool late)
{
    switch (size) {
    case 1: return late ? vzip2q_u8(a, b) : vzip1q_u8(a, b);
    case 2: return late ? APPLY(vzip2q, u16, u16) : APPLY(vzip1q, u16, u16);
    case 4: return late ? APPLY(vzip2q, u32, u32) : APPLY(vzip1q, u32, u32);
    default: return late ? APPLY(vzip2q, u64, u64) : APPLY(vzip1q, u64, u64);
    }
}

OPERATION Vector interleave(Vector a, Vector b, int size, bool late)
{
    return (Vector){interleave_half(a.first, b.first, size, late),
                    interleave_half(a.second, b.second, size, late)};
}

#define EXTREME(type) (most ? APPLY(vmaxq, type, type) : APPLY(vminq, type, type))
/* NEON has no minimum of 64-bit integers, and each of those for floats lets some NaN win. */
#define COMPARED_EXTREME(type, mask) \
    vbslq_u8(most ? APPLY(vcgtq, type, mask) : APPLY(vcltq, type, mask), a, b)

OPERATION Half extreme_half(Half a, Half b, Kind kind, bool most)
{
    switch (kind) {
    case U8: return most ? vmaxq_u8(a, b) : vminq_u8(a, b);
    case I8: return EXTREME(s8);
    case U16: return EXTREME(u16);
    case I16: return EXTREME(s16);
    case U32: return EXTREME(u32);
    case I32: return EXTREME(s32);
    case U64: return COMPARED_EXTREME(u64, u64);
    case I64: return COMPARED_EXTREME(s64, u64);
    case F32: return COMPARED_EXTREME(f32, u32);
    default: return COMPARED_EXTREME(f64, u64);
    }
}

OPERATION Vector extreme(Vector items, Vector bounds, Kind kind, bool most)
{
    return (Vector){extreme_half(items.first, bounds.first, kind, most),
                    extreme_half(items.second, bounds.second, kind, most)};
}

#endif
