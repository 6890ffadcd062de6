/* Moving one strided box into the output, and padding the gaps on the way. */
#include "kernel.h"

#if X86
#include <emmintrin.h>
#endif

enum {
    CACHE_LINE = 64,
    CHUNK_BYTES = 4096,  /* a piece of a line that stays in the first-level cache */
    SHUFFLE_ITEMS = 256, /* fewer are moved sooner than a shuffle is planned */
    STREAM_BYTES = 2048, /* in shorter copies, the partial cache lines at the ends undo the gain */
};

typedef struct {
    const Canvas *canvas;
    const Cast *cast;
    bool packed; /* the line is contiguous and native as it is */
    Line line;
    Shuffle shuffle;
} Mover;

/* `item` is NULL for zeros. Returns false if it is too long to repeat. */
bool set_filler(Canvas *canvas, const char *item)
{
    npy_intp size = canvas->itemsize, room = sizeof canvas->pattern;
    canvas->period = 1;
    canvas->pattern[0] = item ? item[0] : 0;
    if (!item || !memcmp(item, item + 1, size - 1))
        return true;
    if (size > room)
        return false;
    canvas->period = room - room % size;
    memcpy(canvas->pattern, item, size);
    for (; size < room; size *= 2)
        memcpy(canvas->pattern + size, canvas->pattern, Py_MIN(size, room - size));
    return true;
}

/* Pads up to `to`, and counts the `bytes` from there as written. */
static inline void claim(Canvas *canvas, char *to, npy_intp bytes)
{
    char *gap = canvas->written;
    if (!gap)
        return;
    canvas->written = to + bytes;
    if (gap < to && canvas->period == 1)
        memset(gap, canvas->pattern[0], to - gap);
    else
        for (npy_intp left = to - gap; left > 0; left -= canvas->period)
            memcpy(to - left, canvas->pattern, Py_MIN(left, canvas->period));
}

void finish_canvas(Canvas *canvas, char *end)
{
    claim(canvas, end, 0);
#if X86
    if (canvas->stream)
        _mm_sfence();
#endif
}

static inline void copy_bytes(const Canvas *canvas, char *to, const char *from, npy_intp bytes)
{
    npy_intp done = 0;
#if X86
    /* An ordinary store first reads the line that it is about to overwrite. */
    if (canvas->stream && bytes >= STREAM_BYTES) {
        done = -(uintptr_t)to % CACHE_LINE;
        memmove(to, from, done);
        for (; done + CACHE_LINE <= bytes; done += CACHE_LINE)
            for (int k = 0; k < CACHE_LINE; k += 16)
                _mm_stream_si128((__m128i *)(to + done + k),
                                 _mm_loadu_si128((const __m128i_u *)(from + done + k)));
    }
#endif
    memmove(to + done, from + done, bytes - done);
}

static inline void move_packed(const Canvas *canvas, const Cast *cast, char *to, const char *from,
                               npy_intp count)
{
    if (cast->to == OTHER)
        copy_bytes(canvas, to, from, count * cast->itemsize);
    else
        cast_items(cast, to, from, count);
}

static void prepare(Mover *mover, const Canvas *canvas, const Cast *cast, Line line, bool large)
{
    mover->canvas = canvas;
    mover->cast = cast;
    mover->line = line;
    mover->packed = line.channels == 1 && line.step == line.itemsize && !line.swap;
    mover->shuffle.loads = 0;
    if (large && !mover->packed)
        plan_shuffle(&line, &mover->shuffle);
}

static void move_line(const Mover *mover, char *to, const char *from, npy_intp n)
{
    const Line *line = &mover->line;
    if (mover->packed) {
        move_packed(mover->canvas, mover->cast, to, from, n);
    } else if (mover->cast->to != OTHER) {
        _Alignas(CACHE_LINE) char buffer[CHUNK_BYTES];
        npy_intp chunk = CHUNK_BYTES / (int)(line->channels * line->itemsize);
        for (npy_intp i = 0; i < n; i += chunk) {
            npy_intp pixels = Py_MIN(chunk, n - i);
            pack_line(line, &mover->shuffle, buffer, from + i * line->step, pixels);
            cast_items(mover->cast, to + i * line->channels * mover->canvas->itemsize, buffer,
                       pixels * line->channels);
        }
    } else if (!line->step && line->itemsize * line->channels == 1) {
        memset(to, *from, n);
    } else {
        pack_line(line, &mover->shuffle, to, from, n);
    }
}

/* Moves lines that share cache lines in the source, a block at a time, so that each is fetched
 * once. `tiled`, if given, moves the rows of a transposed tile. */
static void move_plane(const Mover *mover, const Mover *tiled, char *to, const char *from,
                       Axis along, Axis across)
{
    _Alignas(CACHE_LINE) char tile[TILE_LINES * TILE_BYTES];
    const Line *line = &mover->line;
    npy_intp height = Py_MAX(TILE_BYTES / line->itemsize, 1), width = TILE_LINES / line->channels;
    if (!tiled && Py_ABS(along.from) < CACHE_LINE)
        width = CHUNK_BYTES / 4;
    for (npy_intp y = 0; y < across.size; y += height)
        for (npy_intp x = 0; x < along.size; x += width) {
            npy_intp rows = Py_MIN(height, across.size - y), n = Py_MIN(width, along.size - x);
            const char *source = from + y * across.from + x * along.from;
            bool turned = tiled && pack_tile(line, tile, source, n, rows);
            for (npy_intp row = 0; row < rows; row++) {
                char *target = to + (y + row) * across.to + x * along.to;
                if (turned)
                    move_line(tiled, target, tile + row * TILE_LINES * line->itemsize,
                              n * line->channels);
                else
                    move_line(mover, target, source + row * across.from, n);
            }
        }
}

/* Moves a box whose axis `nearest` is denser in the source than its lines are. */
static void move_transposed(Canvas *canvas, Box *box, const Mover *mover, Axis along, int nearest)
{
    Position at = {0};
    do
        claim(canvas, box->to + at.to, along.size * along.to);
    while (advance(&at, box->axes, box->rank));

    Axis across = box->axes[nearest];
    box->axes[nearest].size = 1;
    if (across.from < 0) {
        at.from = across.from * (across.size - 1);
        at.to = across.to * (across.size - 1);
        across = (Axis){across.size, -across.from, -across.to};
    }
    Mover tiled;
    npy_intp size = box->cast.itemsize;
    bool tiles = across.from == size && across.size * size >= 16;
    if (tiles)
        prepare(&tiled, canvas, &box->cast, (Line){size, size, 1, 0, box->cast.swap}, true);
    do
        move_plane(mover, tiles ? &tiled : NULL, box->to + at.to, box->from + at.from, along, across);
    while (advance(&at, box->axes, box->rank));
}

static void move_lines(Canvas *canvas, Box *box)
{
    const Axis *axes = box->axes;
    Line line = {.itemsize = box->cast.itemsize, .channels = 1, .swap = box->cast.swap};
    Axis along = {1, line.itemsize, canvas->itemsize};
    if (box->rank && axes[box->rank - 1].to == along.to)
        along = axes[--box->rank];
    /* A last axis too short to be worth a loop becomes the channels of the one before. */
    if (box->rank && axes[box->rank - 1].to == along.size * along.to &&
        (along.size <= 4 || along.size * line.itemsize <= 16)) {
        line.channels = along.size;
        line.channel_step = along.from;
        along = axes[--box->rank];
    }
    line.step = along.from;

    int nearest = -1;
    npy_intp items = along.size * line.channels, least = Py_ABS(line.step);
    for (int k = 0; k < box->rank; k++) {
        items *= axes[k].size;
        if (axes[k].from && Py_ABS(axes[k].from) < least)
            least = Py_ABS(axes[nearest = k].from);
    }
    Mover mover;
    prepare(&mover, canvas, &box->cast, line, items >= SHUFFLE_ITEMS);
    if (nearest >= 0) {
        move_transposed(canvas, box, &mover, along, nearest);
        return;
    }
    Position at = {0};
    do {
        claim(canvas, box->to + at.to, along.size * along.to);
        move_line(&mover, box->to + at.to, box->from + at.from, along.size);
    } while (advance(&at, axes, box->rank));
}

/* Uses up the box. */
void move_box(Canvas *canvas, Box *box)
{
    Axis only = box->rank ? box->axes[0] : (Axis){1, box->cast.itemsize, canvas->itemsize};
    if (box->rank > 1 || box->cast.swap || only.from != box->cast.itemsize ||
        only.to != canvas->itemsize) {
        move_lines(canvas, box);
        return;
    }
    claim(canvas, box->to, only.size * only.to);
    move_packed(canvas, &box->cast, box->to, box->from, only.size);
}
