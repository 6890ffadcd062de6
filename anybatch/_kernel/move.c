/* Moving one strided box into the output, and padding the gaps on the way. */
#include "kernel.h"

enum {
    CHUNK_BYTES = 4096,  /* a piece of a line that stays in the first-level cache */
    SHUFFLE_ITEMS = 256, /* fewer are moved sooner than a shuffle is planned */
    LINES_AHEAD = 4,     /* moving this many takes about as long as a fetch from memory */
};

static const Axis no_axis = {1, 0, 0};

typedef struct {
    const Canvas *canvas;
    const Cast *cast;
    bool packed; /* the line is contiguous and native as it is */
    Line line;
    Shuffle shuffle;
} Mover;

/* Processors foresee a long run by themselves, but not the jump from a short one to the next.
 * `bytes` is negative for a run that goes down. It is only a hint, and may lie outside memory. */
SPECIALIZED void prefetch(const char *base, npy_intp offset, npy_intp bytes)
{
    uintptr_t run = (uintptr_t)base + offset + Py_MIN(bytes, 0);
    if (Py_ABS(bytes) <= CHUNK_BYTES)
        for (uintptr_t at = run & -CACHE_LINE; at < run + Py_ABS(bytes); at += CACHE_LINE)
            PREFETCH((const char *)at);
}

/* Casts through a buffer, a chunk at a time, so that the result can be streamed. */
static void cast_and_stream(const Canvas *canvas, const Cast *cast, char *to, const char *from,
                            npy_intp count)
{
    _Alignas(CACHE_LINE) char buffer[CHUNK_BYTES];
    const npy_intp size = canvas->itemsize, chunk = CHUNK_BYTES / size;
    /* The rest then starts a cache line, so that no chunk ends in the middle of one. */
    npy_intp done = bytes_to_next_line(to) / size;
    cast_items(cast, to, from, done);
    for (; done + chunk <= count; done += chunk) {
        prefetch(from, (done + 2 * chunk) * cast->itemsize, chunk * cast->itemsize);
        cast_items(cast, buffer, from + done * cast->itemsize, chunk);
        stream_bytes(to + done * size, buffer, CHUNK_BYTES);
    }
    cast_items(cast, to + done * size, from + done * cast->itemsize, count - done);
}

static inline void move_packed(const Canvas *canvas, const Cast *cast, char *to, const char *from,
                               npy_intp count)
{
    npy_intp bytes = count * cast->itemsize;
    if (cast->to != OTHER && canvas->stream && count >= CHUNK_BYTES)
        cast_and_stream(canvas, cast, to, from, count);
    else if (cast->to != OTHER)
        cast_items(cast, to, from, count);
    else if (canvas->stream && bytes >= STREAM_BYTES)
        stream_bytes(to, from, bytes);
    else
        memmove(to, from, bytes);
}

static void prepare(Mover *mover, const Canvas *canvas, const Cast *cast, Line line, bool large)
{
    mover->canvas = canvas;
    mover->cast = cast;
    mover->line = line;
    bool single = line.channels == 1 && line.planes.size == 1;
    mover->packed = single && line.step == line.itemsize && !line.swap;
    mover->shuffle.loads = 0;
    if (large && !mover->packed)
        plan_shuffle(&line, &mover->shuffle);
}

static void pack_and_cast(const Mover *mover, char *to, const char *from, npy_intp n)
{
    _Alignas(CACHE_LINE) char buffer[CHUNK_BYTES];
    const Line *line = &mover->line;
    npy_intp chunk = CHUNK_BYTES / (int)(line->channels * line->itemsize);
    for (npy_intp i = 0; i < n; i += chunk) {
        npy_intp pixels = Py_MIN(chunk, n - i);
        pack_line(line, &mover->shuffle, buffer, from + i * line->step, pixels);
        cast_items(mover->cast, to + i * line->channels * mover->canvas->itemsize, buffer,
                   pixels * line->channels);
    }
}

SPECIALIZED void move_line(const Mover *mover, char *to, const char *from, npy_intp n)
{
    const Line *line = &mover->line;
    if (mover->packed)
        move_packed(mover->canvas, mover->cast, to, from, n);
    else if (mover->cast->to != OTHER)
        pack_and_cast(mover, to, from, n);
    else if (!line->step && line->itemsize * line->channels == 1)
        memset(to, *from, n);
    else
        pack_line(line, &mover->shuffle, to, from, n);
}

/* Moves lines that interleave in the source, a piece at a time, so that each is fetched once.
 * `next` leads to the plane that will be moved after this one. */
static void move_interleaved(const Mover *mover, char *to, const char *from, Axis along,
                             Axis across, Axis next)
{
    npy_intp width = Py_ABS(along.from) < CACHE_LINE ? CHUNK_BYTES / 4 : TILE_LINES;
    for (npy_intp x = 0; x < along.size; x += width) {
        npy_intp n = Py_MIN(width, along.size - x);
        prefetch(from, x * along.from + LINES_AHEAD * next.from, n * along.from);
        for (npy_intp y = 0; y < across.size; y++)
            move_line(mover, to + y * across.to + x * along.to,
                      from + y * across.from + x * along.from, n);
    }
}

/* Moves one row of a tile. `ahead` leads to its place in the next plane. */
static inline void move_row(const Mover *mover, char *to, const char *row, npy_intp count,
                            npy_intp ahead)
{
    _Alignas(CACHE_LINE) char buffer[TILE_LINES * sizeof(double)];
    npy_intp bytes = count * mover->canvas->itemsize;
    /* Whole cache lines are worth streaming however few they are. */
    if (!mover->canvas->stream || ((uintptr_t)to | bytes | ahead) % CACHE_LINE) {
        prefetch(to, ahead, bytes);
        move_packed(mover->canvas, mover->cast, to, row, count);
    } else if (mover->cast->to == OTHER) {
        stream_bytes(to, row, bytes);
    } else {
        cast_items(mover->cast, buffer, row, count);
        stream_bytes(to, buffer, bytes);
    }
}

/* Moves lines that start one item apart, as in Fortran order, through a tile. */
static void move_tiles(const Mover *mover, char *to, const char *from, Axis along, Axis across,
                       Axis next)
{
    _Alignas(CACHE_LINE) char tile[TILE_LINES * TILE_BYTES];
    const Line *line = &mover->line;
    npy_intp height = Py_MAX(TILE_BYTES / line->itemsize, 1), width = TILE_LINES / line->channels;
    for (npy_intp y = 0; y < across.size; y += height)
        for (npy_intp x = 0; x < along.size; x += width) {
            npy_intp rows = Py_MIN(height, across.size - y), n = Py_MIN(width, along.size - x);
            const char *source = from + y * across.from + x * along.from;
            char *target = to + y * across.to + x * along.to;
            bool turned = pack_tile(line, tile, source, n, rows);
            /* Hints for the next plane are spread among the moves: a burst of them would stall. */
            for (npy_intp i = 0; i < Py_MAX(rows, n); i++) {
                if (i < n)
                    prefetch(source, next.from + i * along.from, rows * across.from);
                if (i < rows && turned)
                    move_row(mover, target + i * across.to, tile + i * TILE_LINES * line->itemsize,
                             n * line->channels, next.to);
                else if (i < rows)
                    move_line(mover, target + i * across.to, source + i * across.from, n);
            }
        }
}

/* Pads around a box that will not be written in the order of its addresses. */
static void claim_box(Canvas *canvas, const Box *box, Axis along)
{
    Axis axes[MAX_AXES];
    int rank = 0;
    for (int k = 0; k < box->rank; k++)
        rank = add_axis(axes, rank, (Axis){box->axes[k].size, 0, box->axes[k].to});
    npy_intp run = along.size * along.to;
    if (rank && axes[rank - 1].to == run)
        run *= axes[--rank].size;
    Position at = {0};
    do
        claim(canvas, box->to + at.to, run);
    while (advance(&at, axes, rank));
}

/* Moves a box whose axis `nearest` is denser in the source than its lines are. */
static void move_transposed(Canvas *canvas, const Box *box, Line line, Axis along, int nearest,
                            bool large)
{
    claim_box(canvas, box, along);
    Axis across = box->axes[nearest], others[MAX_AXES];
    int rank = 0;
    for (int k = 0; k < box->rank; k++)
        if (k != nearest)
            rank = add_axis(others, rank, box->axes[k]);
    Axis next = rank ? others[rank - 1] : no_axis;
    Position at = {0};
    if (across.from < 0) {
        at.from = across.from * (across.size - 1);
        at.to = across.to * (across.size - 1);
        across = (Axis){across.size, -across.from, -across.to};
    }
    /* A few lines that interleave closely share their loads, as the planes of one line. */
    npy_intp size = line.itemsize;
    if (across.size <= MAX_PLANES && Py_ABS(line.step) <= MAX_PLANES * size &&
        box->cast.to == OTHER) {
        line.planes = across;
        across = no_axis;
    }
    Mover mover;
    prepare(&mover, canvas, &box->cast, line, large);
    do
        if (across.from == size && across.size * size >= 16)
            move_tiles(&mover, box->to + at.to, box->from + at.from, along, across, next);
        else
            move_interleaved(&mover, box->to + at.to, box->from + at.from, along, across, next);
    while (advance(&at, others, rank));
}

static void move_lines(Canvas *canvas, Box *box)
{
    const Axis *axes = box->axes;
    Line line = {box->cast.itemsize, 0, 1, 0, no_axis, box->cast.swap};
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
    if (nearest >= 0) {
        move_transposed(canvas, box, line, along, nearest, items >= SHUFFLE_ITEMS);
        return;
    }
    Mover mover;
    prepare(&mover, canvas, &box->cast, line, items >= SHUFFLE_ITEMS);
    Axis next = box->rank ? axes[box->rank - 1] : no_axis;
    Position at = {0};
    do {
        prefetch(box->from, at.from + LINES_AHEAD * next.from, along.size * along.from);
        claim(canvas, box->to + at.to, along.size * along.to);
        move_line(&mover, box->to + at.to, box->from + at.from, along.size);
    } while (advance(&at, axes, box->rank));
}

/* Asks for the start of a box's source while the box before it is moved. */
void foresee_box(const Box *box)
{
    if (box->rank) {
        Axis line = box->axes[box->rank - 1];
        if (line.from == box->cast.itemsize)
            prefetch(box->from, 0, Py_MIN(line.size * line.from, CHUNK_BYTES / 4));
    }
}

/* Pads as `move_box` would, and moves nothing. */
void pad_around(Canvas *canvas, const Box *box)
{
    claim_box(canvas, box, (Axis){1, 0, canvas->itemsize});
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
