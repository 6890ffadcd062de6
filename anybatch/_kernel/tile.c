/* Transposing a tile of lines that start one item apart. */
#include "vector.h"

#if X86 || NEON

/* Transposes two squares of 16 bytes a side, one in each half of the vectors. `order` is the order
 * of bytes in the result. */
VECTORIZED
SPECIALIZED void turn_squares(char *to, const char *const *lines, npy_intp offset, Vector order,
                              int size)
{
    const int side = HALF_BYTES / size;
    Vector rows[HALF_BYTES], mixed[HALF_BYTES];
    for (int k = 0; k < side; k++)
        rows[k] = load_halves(lines[k] + offset, lines[side + k] + offset);
    UNROLLED
    for (int round = 1; round < side; round *= 2) {
        for (int k = 0; k < side / 2; k++) {
            mixed[2 * k] = interleave(rows[k], rows[k + side / 2], size, false);
            mixed[2 * k + 1] = interleave(rows[k], rows[k + side / 2], size, true);
        }
        for (int k = 0; k < side; k++)
            rows[k] = mixed[k];
    }
    for (int k = 0; k < side; k++)
        store_vector(to + k * TILE_LINES * size, pick_bytes(rows[k], order));
}

VECTORIZED
SPECIALIZED void turn_tile(const Line *line, char *tile, const char *from, npy_intp n,
                           npy_intp rows, int size)
{
    const char *lines[TILE_LINES];
    npy_intp side = HALF_BYTES / size, columns = 0;
    for (npy_intp i = 0; i < n; i++)
        for (npy_intp channel = 0; channel < line->channels; channel++)
            lines[columns++] = from + i * line->step + channel * line->channel_step;
    while (columns % (2 * side))
        lines[columns++] = from; /* any line will do to complete a square */
    uint8_t swapped[HALF_BYTES], kept[HALF_BYTES];
    for (int k = 0; k < HALF_BYTES; k++) {
        swapped[k] = (uint8_t)(k ^ (size - 1));
        kept[k] = (uint8_t)k;
    }
    Vector order = line->swap ? load_twice(swapped) : load_twice(kept);
    for (npy_intp x = 0; x < columns; x += 2 * side)
        for (npy_intp y = 0; y < rows; y += side) {
            npy_intp row = Py_MIN(y, rows - side); /* the last square overlaps the one before */
            turn_squares(tile + (row * TILE_LINES + x) * size, lines + x, row * size, order, size);
        }
}

VECTORIZED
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
#if X86 || NEON
    return has_vectors && rows * line->itemsize >= HALF_BYTES && turn(line, tile, from, n, rows);
#else
    (void)line, (void)tile, (void)from, (void)n, (void)rows;
    return false;
#endif
}
