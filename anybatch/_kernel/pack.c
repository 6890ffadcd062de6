/* Packing strided or byte-swapped items into contiguous memory. */
#include "vector.h"

SPECIALIZED void copy_item(char *to, const char *from, npy_intp size, bool swap)
{
    if (swap) {
        uint64_t bits = 0;
        memcpy(&bits, from, size);
        bits = REVERSE_BYTES(bits);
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
    if (!has_vectors || pixel > 16 || !step)
        return;
    npy_intp places[MAX_PLANES * 16], low = 0, high = 0, pixels = 16 / pixel;
    uint64_t left = 0; /* the bytes that no load covers yet */
    for (int plane = 0; plane < line->planes.size; plane++)
        for (npy_intp i = 0, at = plane * 16; i < pixels; i++)
            for (npy_intp channel = 0; channel < line->channels; channel++) {
                npy_intp item = plane * line->planes.from + i * step + channel * line->channel_step;
                low = Py_MIN(low, item);
                high = Py_MAX(high, item + size);
                for (npy_intp byte = 0; byte < size; byte++, at++) {
                    places[at] = item + (line->swap ? size - 1 - byte : byte);
                    left |= (uint64_t)1 << at;
                }
            }

    /* Loads stay between `low` and `high`. If that is under a vector, they reach into the pixels
     * that follow, as does the store of a vector that whole pixels don't fill. */
    npy_intp lacking = Py_MAX(16 - (high - low), 0);
    shuffle->pixels = pixels;
    shuffle->reach = pixels + Py_MAX((lacking + Py_ABS(step) - 1) / Py_ABS(step), 16 % pixel > 0);
    if (step > 0)
        high += lacking;

    memset(shuffle->masks, 0x80, sizeof shuffle->masks); /* the high bit selects zero */
    int loads = 0, bytes = (int)line->planes.size * 16;
    for (; left; loads++) {
        if (loads == MAX_LOADS)
            return;
        npy_intp start = high - 16;
        for (int byte = 0; byte < bytes; byte++)
            if (left >> byte & 1)
                start = Py_MIN(start, places[byte]);
        for (int byte = 0; byte < bytes; byte++)
            if (left >> byte & 1 && places[byte] < start + 16) {
                shuffle->masks[loads][byte] = (uint8_t)(places[byte] - start);
                left ^= (uint64_t)1 << byte;
            }
        shuffle->offsets[loads] = start;
    }
    shuffle->loads = loads;
}

#if X86 || NEON

/* Collects the vectors that start at pixels `a` and `b`, as the two halves of one. */
VECTORIZED
SPECIALIZED void shuffle_pair(const Line *line, const Shuffle *shuffle, char *restrict to,
                              const char *from, npy_intp a, npy_intp b, int planes, int loads)
{
    const npy_intp step = line->step, pixel = line->channels * line->itemsize;
    Vector loaded[MAX_LOADS];
    for (int k = 0; k < loads; k++)
        loaded[k] = load_halves(from + a * step + shuffle->offsets[k],
                                from + b * step + shuffle->offsets[k]);
    for (int plane = 0; plane < planes; plane++) {
        Vector pair = zero_vector();
        for (int k = 0; k < loads; k++)
            pair = merge(pair, pick_bytes(loaded[k], load_twice(shuffle->masks[k] + plane * 16)));
        char *start = to + plane * line->planes.to;
        store_halves(start + a * pixel, start + b * pixel, pair);
    }
}

/* `last` is the last pixel at which a vector may start. */
VECTORIZED
SPECIALIZED void shuffle_with(const Line *line, const Shuffle *shuffle, char *restrict to,
                              const char *from, npy_intp last, int planes, int loads)
{
    npy_intp i = 0, pixels = shuffle->pixels;
    for (; i + pixels < last; i += 2 * pixels)
        shuffle_pair(line, shuffle, to, from, i, i + pixels, planes, loads);
    /* The last vector overlaps the one before, which leaves few pixels or none for a plain loop. */
    shuffle_pair(line, shuffle, to, from, Py_MIN(i, last), last, planes, loads);
}

VECTORIZED
static void shuffle_line(const Line *restrict line, const Shuffle *restrict shuffle,
                         char *restrict to, const char *from, npy_intp last)
{
    int planes = (int)line->planes.size, loads = shuffle->loads;
#define CASE(p, l) case (p) * 16 + (l): shuffle_with(line, shuffle, to, from, last, p, l); break;
    switch (planes * 16 + loads) {
        CASE(1, 1) CASE(1, 2) CASE(1, 3) CASE(1, 4) CASE(2, 2) CASE(3, 3) CASE(3, 4) CASE(4, 4)
    default: shuffle_with(line, shuffle, to, from, last, planes, loads);
    }
}

#endif

/* Packs `n` pixels. */
void pack_line(const Line *line, const Shuffle *shuffle, char *to, const char *from, npy_intp n)
{
    npy_intp done = 0;
#if X86 || NEON
    if (shuffle->loads && n >= shuffle->reach) {
        shuffle_line(line, shuffle, to, from, n - shuffle->reach);
        done = n - shuffle->reach + shuffle->pixels;
    }
#else
    (void)shuffle;
#endif
    for (npy_intp plane = 0; done < n && plane < line->planes.size; plane++)
        pack_plainly(line, to + plane * line->planes.to + done * line->channels * line->itemsize,
                     from + plane * line->planes.from + done * line->step, n - done);
}
