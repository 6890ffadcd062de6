/* Transposing a tile of lines that start one item apart. */
#include "kernel.h"

#if X86

#define UNPACK(half, a, b)                           \
    (size == 1   ? _mm256_unpack##half##_epi8(a, b)  \
     : size == 2 ? _mm256_unpack##half##_epi16(a, b) \
     : size == 4 ? _mm256_unpack##half##_epi32(a, b) \
                 : _mm256_unpack##half##_epi64(a, b))

/* Transposes two squares of 16 bytes a side, one in each half of the registers. `order` is the
 * order of bytes in the result. */
TARGET("avx2")
SPECIALIZED void turn_squares(char *to, const char *const *lines, npy_intp offset, __m256i order,
                              int size)
{
    const int side = 16 / size;
    __m256i rows[16], mixed[16];
    for (int k = 0; k < side; k++)
        rows[k] = _mm256_set_m128i(LOAD(lines[side + k] + offset), LOAD(lines[k] + offset));
#pragma GCC unroll 4
    for (int round = 1; round < side; round *= 2) {
        for (int k = 0; k < side / 2; k++) {
            mixed[2 * k] = UNPACK(lo, rows[k], rows[k + side / 2]);
            mixed[2 * k + 1] = UNPACK(hi, rows[k], rows[k + side / 2]);
        }
        for (int k = 0; k < side; k++)
            rows[k] = mixed[k];
    }
    for (int k = 0; k < side; k++)
        _mm256_storeu_si256((__m256i_u *)(to + k * TILE_LINES * size),
                            _mm256_shuffle_epi8(rows[k], order));
}

TARGET("avx2")
SPECIALIZED void turn_tile(const Line *line, char *tile, const char *from, npy_intp n,
                           npy_intp rows, int size)
{
    const char *lines[TILE_LINES];
    npy_intp side = 16 / size, columns = 0;
    for (npy_intp i = 0; i < n; i++)
        for (npy_intp channel = 0; channel < line->channels; channel++)
            lines[columns++] = from + i * line->step + channel * line->channel_step;
    while (columns % (2 * side))
        lines[columns++] = from; /* any line will do to complete a square */
    __m128i bytes = _mm_setr_epi8(0, 1, 2, 3, 4, 5, 6, 7, 8, 9, 10, 11, 12, 13, 14, 15);
    __m256i order = _mm256_broadcastsi128_si256(bytes ^ _mm_set1_epi8(line->swap ? size - 1 : 0));
    for (npy_intp x = 0; x < columns; x += 2 * side)
        for (npy_intp y = 0; y < rows; y += side) {
            npy_intp row = Py_MIN(y, rows - side); /* the last square overlaps the one before */
            turn_squares(tile + (row * TILE_LINES + x) * size, lines + x, row * size, order, size);
        }
}

TARGET("avx2")
static bool turn(const Line *line, char *tile, const char *from, npy_intp n, npy_intp rows)
{
    switch (line->itemsize) {
    case 1: turn_tile(line, tile, from, n, rows, 1); return true;
    case 2: turn_tile(line, tile, from, n, rows, 2); return true;
    case 4: turn_tile(line, tile, from, n, rows, 4); return true;
    case 8: turn_tile(line, tile, from, n, rows, 8); return true;
    default: return false;
    }
}

#endif

/* Packs `n` pixels of `rows` lines into rows of TILE_LINES items. Returns false if there is no
 * vector loop for them. */
bool pack_tile(const Line *line, char *tile, const char *from, npy_intp n, npy_intp rows)
{
#if X86
    return CPU_HAS("avx2") && rows * line->itemsize >= 16 && turn(line, tile, from, n, rows);
#else
    (void)line, (void)tile, (void)from, (void)n, (void)rows;
    return false;
#endif
}
