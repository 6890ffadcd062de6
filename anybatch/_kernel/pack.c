/* Packing strided or byte-swapped items into contiguous memory. */
#include "kernel.h"

#if X86
#include <immintrin.h>
#endif

SPECIALIZED void copy_item(char *to, const char *from, npy_intp size, bool swap)
{
    if (swap) {
        uint64_t bits = 0;
        memcpy(&bits, from, size);
        bits = __builtin_bswap64(bits);
        memcpy(to, (char *)&bits + sizeof bits - size, size);
    } else {
        memcpy(to, from, size);
    }
}

SPECIALIZED void pack_items(Line line, char *to, const char *from, npy_intp n, npy_intp size,
                            bool swap)
{
    for (npy_intp channel = 0; channel < line.channels; channel++)
        for (npy_intp i = 0; i < n; i++)
            copy_item(to + (i * line.channels + channel) * size,
                      from + i * line.step + channel * line.channel_step, size, swap);
}

static void pack_plainly(const Line *line, char *to, const char *from, npy_intp n)
{
    switch (line->swap ? -line->itemsize : line->itemsize) {
    case 1: pack_items(*line, to, from, n, 1, false); break;
    case 2: pack_items(*line, to, from, n, 2, false); break;
    case 4: pack_items(*line, to, from, n, 4, false); break;
    case 8: pack_items(*line, to, from, n, 8, false); break;
    case -2: pack_items(*line, to, from, n, 2, true); break;
    case -4: pack_items(*line, to, from, n, 4, true); break;
    case -8: pack_items(*line, to, from, n, 8, true); break;
    default: pack_items(*line, to, from, n, line->itemsize, false);
    }
}

/* Works out where each byte of an output vector comes from, and covers those places with loads.
 * Flips, steps, byte swaps and splitting, joining or reversing channels are all just this. */
void plan_shuffle(const Line *line, Shuffle *shuffle)
{
    npy_intp size = line->itemsize, pixel = line->channels * size, step = line->step;
    shuffle->loads = 0;
    if (!CPU_HAS("ssse3") || pixel > 16 || !step)
        return;
    npy_intp places[16], low = 0, high = 0, pixels = 16 / pixel;
    int bytes = 0;
    for (npy_intp i = 0; i < pixels; i++)
        for (npy_intp channel = 0; channel < line->channels; channel++) {
            npy_intp item = i * step + channel * line->channel_step;
            low = Py_MIN(low, item);
            high = Py_MAX(high, item + size);
            for (npy_intp byte = 0; byte < size; byte++)
                places[bytes++] = item + (line->swap ? size - 1 - byte : byte);
        }

    /* Loads stay between `low` and `high`. If that is under a vector, they reach into the pixels
     * that follow, as does the store of a vector that whole pixels don't fill. */
    npy_intp lacking = Py_MAX(16 - (high - low), 0);
    shuffle->pixels = pixels;
    shuffle->reach = pixels + Py_MAX((lacking + Py_ABS(step) - 1) / Py_ABS(step), bytes < 16);
    if (step > 0)
        high += lacking;

    memset(shuffle->masks, 0x80, sizeof shuffle->masks); /* the high bit selects zero */
    int loads = 0;
    for (unsigned left = (1u << bytes) - 1; left; loads++) {
        if (loads == MAX_LOADS)
            return;
        npy_intp start = high - 16;
        for (int byte = 0; byte < bytes; byte++)
            if (left >> byte & 1)
                start = Py_MIN(start, places[byte]);
        for (int byte = 0; byte < bytes; byte++)
            if (left >> byte & 1 && places[byte] < start + 16) {
                shuffle->masks[loads][byte] = (uint8_t)(places[byte] - start);
                left ^= 1u << byte;
            }
        shuffle->offsets[loads] = start;
    }
    shuffle->loads = loads;
}

#if X86

#define LOAD(address) _mm_loadu_si128((const __m128i_u *)(address))
#define STORE(address, vector) _mm_storeu_si128((__m128i_u *)(address), vector)

/* Returns how many pixels are done. `n` is at least the shuffle's reach. */
TARGET("ssse3")
SPECIALIZED npy_intp shuffle_with(const Line *line, const Shuffle *shuffle, char *restrict to,
                                  const char *from, npy_intp n, int loads)
{
    const npy_intp step = line->step, pixel = line->channels * line->itemsize;
    const npy_intp pixels = shuffle->pixels, last = n - shuffle->reach;
    /* The last vector overlaps the one before, which leaves few pixels or none for a plain loop. */
    for (npy_intp next = 0; next < last + pixels; next += pixels) {
        npy_intp i = Py_MIN(next, last);
        __m128i vector = _mm_setzero_si128();
        for (int k = 0; k < loads; k++)
            vector |= _mm_shuffle_epi8(LOAD(from + i * step + shuffle->offsets[k]),
                                       LOAD(shuffle->masks[k]));
        STORE(to + i * pixel, vector);
    }
    return last + pixels;
}

TARGET("ssse3")
static npy_intp shuffle_line(const Line *line, const Shuffle *shuffle, char *restrict to,
                             const char *from, npy_intp n)
{
    switch (shuffle->loads) {
    case 1: return shuffle_with(line, shuffle, to, from, n, 1);
    case 2: return shuffle_with(line, shuffle, to, from, n, 2);
    case 3: return shuffle_with(line, shuffle, to, from, n, 3);
    case 4: return shuffle_with(line, shuffle, to, from, n, 4);
    default: return shuffle_with(line, shuffle, to, from, n, shuffle->loads);
    }
}

/* Transposes a square with one vector per side. Each round interleaves the two halves. */
SPECIALIZED void turn_square(char *to, const char *const *lines, npy_intp offset, int size)
{
    const int side = 16 / size;
    __m128i rows[16], mixed[16];
    for (int k = 0; k < side; k++)
        rows[k] = LOAD(lines[k] + offset);
#pragma GCC unroll 4
    for (int round = 1; round < side; round *= 2) {
        for (int k = 0; k < side / 2; k++) {
            __m128i a = rows[k], b = rows[k + side / 2];
#define UNPACK(half)                                                                     \
    (size == 1 ? _mm_unpack##half##_epi8(a, b) : size == 2 ? _mm_unpack##half##_epi16(a, b) \
     : size == 4 ? _mm_unpack##half##_epi32(a, b) : _mm_unpack##half##_epi64(a, b))
            mixed[2 * k] = UNPACK(lo);
            mixed[2 * k + 1] = UNPACK(hi);
        }
        for (int k = 0; k < side; k++)
            rows[k] = mixed[k];
    }
    for (int k = 0; k < side; k++)
        STORE(to + k * TILE_LINES * size, rows[k]);
}

SPECIALIZED bool turn_tile(const Line *line, char *tile, const char *from, npy_intp n,
                           npy_intp rows, int size)
{
    const char *lines[TILE_LINES];
    npy_intp side = 16 / size, columns = 0;
    if (rows < side || n * line->channels < side)
        return false;
    for (npy_intp i = 0; i < n; i++)
        for (npy_intp channel = 0; channel < line->channels; channel++)
            lines[columns++] = from + i * line->step + channel * line->channel_step;
    /* The last square on each side overlaps the one before. */
    for (npy_intp x = 0; x < columns; x += side)
        for (npy_intp y = 0; y < rows; y += side) {
            npy_intp column = Py_MIN(x, columns - side), row = Py_MIN(y, rows - side);
            turn_square(tile + (row * TILE_LINES + column) * size, lines + column, row * size, size);
        }
    return true;
}

#endif

/* Packs `n` pixels. */
void pack_line(const Line *line, const Shuffle *shuffle, char *to, const char *from, npy_intp n)
{
    npy_intp done = 0;
#if X86
    if (shuffle->loads && n >= shuffle->reach)
        done = shuffle_line(line, shuffle, to, from, n);
#endif
    if (done < n)
        pack_plainly(line, to + done * line->channels * line->itemsize, from + done * line->step,
                     n - done);
}

/* Packs `rows` lines of `n` pixels that start one item apart, as in Fortran order, into rows of
 * TILE_LINES items. Bytes are not swapped. Returns false if there is no vector loop for them. */
bool pack_tile(const Line *line, char *tile, const char *from, npy_intp n, npy_intp rows)
{
#if X86
    switch (line->itemsize) {
    case 1: return turn_tile(line, tile, from, n, rows, 1);
    case 2: return turn_tile(line, tile, from, n, rows, 2);
    case 4: return turn_tile(line, tile, from, n, rows, 4);
    case 8: return turn_tile(line, tile, from, n, rows, 8);
    }
#endif
    return false;
}
