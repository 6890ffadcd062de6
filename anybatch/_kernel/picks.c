/* Dense and ragged sources, which sources.py defines. No position in one is trusted: each is
 * checked against the array that it is about to be read from. */
#include "kernel.h"

enum { AT_A_TIME = 64 }; /* rows that are found, and asked for from memory, before any is copied */

/* Returns false unless `object` is a `Chunks`. It must outlive `chunks`. */
bool read_chunks(PyObject *object, Chunks *chunks)
{
    if (!PyTuple_Check(object) || PyTuple_GET_SIZE(object) != 2)
        return false;
    chunks->arrays = PyTuple_GET_ITEM(object, 0);
    if (!PyTuple_CheckExact(chunks->arrays))
        return false;
    chunks->count = PyTuple_GET_SIZE(chunks->arrays);
    if (!chunks->count ||
        read_list(PyTuple_GET_ITEM(object, 1), &chunks->bounds) != chunks->count + 1)
        return false;
    const int64_t end = cell(&chunks->bounds, chunks->count, 0);
    chunks->per_position = end > 0 ? (double)chunks->count / (double)end : 0;
    chunks->low = chunks->high = 0;
    return true;
}

/* Moves on to the chunk that holds a position. Returns false if none does. */
bool find_chunk(Chunks *chunks, int64_t position)
{
    const Table *bounds = &chunks->bounds;
    if (position < 0 || position >= cell(bounds, chunks->count, 0))
        return false;
    /* Chunks are mostly of one length, and then the first guess is right. */
    npy_intp first = 0, last = chunks->count - 1;
    npy_intp guess = Py_MIN((npy_intp)((double)position * chunks->per_position), last);
    for (; first <= last; guess = first + (last - first) / 2) {
        const int64_t low = cell(bounds, guess, 0), high = cell(bounds, guess + 1, 0);
        if (position < low) {
            last = guess - 1;
        } else if (position >= high) {
            first = guess + 1;
        } else if (low < 0) {
            return false;
        } else {
            chunks->at = guess;
            chunks->low = low;
            chunks->high = high;
            return true;
        }
    }
    return false;
}

static PyObject *chunks_name, *starts_name, *shapes_name;

bool prepare_picks(void)
{
    chunks_name = PyUnicode_InternFromString("chunks");
    starts_name = PyUnicode_InternFromString("starts");
    shapes_name = PyUnicode_InternFromString("shapes");
    return chunks_name && starts_name && shapes_name;
}

/* Must be followed by `close_picks`, whatever the result. */
bool open_picks(PyObject *source, Picks *picks)
{
    PyObject *chunks = picks->held[0] = PyObject_GetAttr(source, chunks_name);
    PyObject *starts = picks->held[1] = chunks ? PyObject_GetAttr(source, starts_name) : NULL;
    PyObject *shapes = picks->held[2] = starts ? PyObject_GetAttr(source, shapes_name) : NULL;
    if (!shapes || !read_chunks(chunks, &picks->chunks) ||
        (picks->count = read_list(starts, &picks->starts)) < 0)
        return false;
    PyObject *first = PyTuple_GET_ITEM(picks->chunks.arrays, 0);
    if (!PyArray_Check(first) || !PyDataType_ISLEGACY(PyArray_DESCR((PyArrayObject *)first)))
        return false;
    picks->first = (PyArrayObject *)first;
    picks->ragged = shapes != Py_None;
    npy_intp rank = PyArray_NDIM(picks->first) - 1;
    if (picks->ragged) {
        if (rank || !PyArray_Check(shapes) || PyArray_NDIM((PyArrayObject *)shapes) != 2)
            return false;
        rank = PyArray_DIM((PyArrayObject *)shapes, 1);
    }
    picks->rank = (int)Py_MIN(rank, MAX_AXES);
    return 0 <= rank && rank < MAX_AXES && read_table(shapes, picks->count, rank, &picks->shapes);
}

void close_picks(Picks *picks)
{
    for (int k = 0; k < 3; k++)
        Py_XDECREF(picks->held[k]);
}

/* Returns the address of `extent` entries from a position on, and in `*array` their chunk. It is
 * NULL unless they all lie in one chunk that has the rank of the first. */
static inline char *find_entries(Picks *picks, int64_t position, int64_t extent,
                                 PyArrayObject **array)
{
    const int64_t place = seek(&picks->chunks, position);
    if (place < 0)
        return NULL;
    *array = (PyArrayObject *)PyTuple_GET_ITEM(picks->chunks.arrays, picks->chunks.at);
    if (!PyArray_Check(*array) || PyArray_NDIM(*array) != PyArray_NDIM(picks->first) ||
        extent > PyArray_DIM(*array, 0) - place)
        return NULL;
    return PyArray_BYTES(*array) + place * PyArray_STRIDE(*array, 0);
}

static bool view_ragged(Picks *picks, npy_intp row, View *view)
{
    int64_t size = 1;
    for (int axis = view->rank; axis--;) {
        const int64_t length = cell(&picks->shapes, row, axis);
        if (length < 0 || length > NPY_MAX_INTP / Py_MAX(size, 1))
            return false;
        view->shape[axis] = (npy_intp)length;
        view->strides[axis] = (npy_intp)size;
        size *= length;
    }
    PyArrayObject *array = picks->first;
    view->data = PyArray_BYTES(array);
    if (size && !(view->data = find_entries(picks, cell(&picks->starts, row, 0), size, &array)))
        return false;
    for (int axis = 0; axis < view->rank; axis++)
        view->strides[axis] = size ? view->strides[axis] * PyArray_STRIDE(array, 0) : 0;
    view->dtype = PyArray_DESCR(array);
    return true;
}

bool view_pick(Picks *picks, npy_intp row, View *view)
{
    view->rank = picks->rank;
    if (picks->ragged)
        return view_ragged(picks, row, view) && PyDataType_ISLEGACY(view->dtype);
    PyArrayObject *array;
    if (!(view->data = find_entries(picks, cell(&picks->starts, row, 0), 1, &array)))
        return false;
    view->dtype = PyArray_DESCR(array);
    for (int axis = 0; axis < view->rank; axis++) {
        view->shape[axis] = PyArray_DIM(array, axis + 1);
        view->strides[axis] = PyArray_STRIDE(array, axis + 1);
    }
    return PyDataType_ISLEGACY(view->dtype);
}

/* The quick way, for small rows that are each one run of bytes in the source and in the output. */

typedef struct {
    const char *from;
    char *to;
    npy_intp items;
} Run;

/* Whether a chunk's entries have the first chunk's dtype, and are runs of the shape `shape`. */
static bool has_runs(const Picks *picks, PyArrayObject *array, const npy_intp *shape)
{
    PyArray_Descr *dtype = PyArray_DESCR(array), *first = PyArray_DESCR(picks->first);
    /* To compare other dtypes could run Python code. */
    const bool is_simple = PyDataType_ISNUMBER(dtype) && PyDataType_ISNUMBER(first);
    if (dtype != first && !(is_simple && same_dtype(dtype, first)))
        return false;
    npy_intp step = PyArray_ITEMSIZE(array);
    if (picks->ragged)
        return PyArray_STRIDE(array, 0) == step;
    for (int axis = picks->rank; axis--; step *= shape[axis])
        if (PyArray_DIM(array, axis + 1) != shape[axis] ||
            (shape[axis] > 1 && PyArray_STRIDE(array, axis + 1) != step))
            return false;
    return true;
}

static inline void copy_run(Canvas *canvas, const Cast *cast, Run run)
{
    const npy_intp bytes = run.items * canvas->itemsize;
    claim(canvas, run.to, bytes);
    if (cast->to != OTHER)
        cast_items(cast, run.to, run.from, run.items);
    else if (bytes == 8) /* a constant size is one instruction, where a call would be dozens */
        memmove(run.to, run.from, 8);
    else if (bytes == 4)
        memmove(run.to, run.from, 4);
    else
        memmove(run.to, run.from, bytes);
}

/* The positions that one chunk holds, once it is known to have runs. */
typedef struct {
    int64_t low, high;
    const char *data;
    npy_intp stride;
} Window;

/* Returns the window of the chunk that holds a position, or else one that holds none. */
static Window window_at(Picks *picks, int64_t position, const npy_intp *shape)
{
    PyArrayObject *array;
    if (!find_entries(picks, position, 1, &array) || !has_runs(picks, array, shape))
        return (Window){0};
    const int64_t low = picks->chunks.low;
    const int64_t count = Py_MIN(picks->chunks.high - low, PyArray_DIM(array, 0));
    return (Window){low, low + count, PyArray_BYTES(array), PyArray_STRIDE(array, 0)};
}

/* `entry_items` are those of one entry on a dense chunk's first axis, or on a ragged source's. */
SPECIALIZED bool copy_runs_of(Picks *picks, const View *out, Canvas *canvas, const Cast *cast,
                              Rows rows, npy_intp entry_items, bool ragged, bool stacked)
{
    /* Copies of all that the loop reads, which the compiler would else load again for each row. */
    const Table starts = picks->starts, shapes = picks->shapes;
    const npy_intp *shape = out->shape + stacked, count = picks->count;
    const npy_intp room = ragged ? shape[0] : 1, line_bytes = out->strides[0];
    const npy_intp from_size = cast->itemsize, to_size = canvas->itemsize;
    const npy_intp most_entries = NPY_MAX_INTP / entry_items;
    const int rank = picks->rank;
    char *const output = out->data;

    Window window = {0};
    npy_intp joined = 0;
    for (npy_intp row = 0; row < count;) {
        Run runs[AT_A_TIME], run = {0};
        const char *from_end = NULL, *to_end = NULL; /* of `run`, which the next row may extend */
        int found = 0;
        for (; row < count && found < AT_A_TIME - 1; row++) {
            const int64_t length = ragged ? cell(&shapes, row, 0) : 1;
            for (int axis = 1; ragged && axis < rank; axis++)
                if (cell(&shapes, row, axis) != shape[axis])
                    return false;
            const npy_intp line = stacked ? next_row(&rows, row) : joined;
            if (line < 0 || length < 0 || length > (stacked ? most_entries : room - joined))
                return false;
            const int64_t start = cell(&starts, row, 0);
            if (start < window.low || start >= window.high) {
                if (!length)
                    continue;
                window = window_at(picks, start, shape);
                if (!window.data)
                    return false;
            }
            /* All of a source must lie in its chunk, even if its end is cut off. */
            if (ragged && length * entry_items > window.high - start)
                return false;
            const npy_intp kept = (npy_intp)Py_MIN(length, room), items = kept * entry_items;
            const char *from = window.data + (start - window.low) * window.stride;
            char *to = output + line * line_bytes;
            if (from != from_end || to != to_end) {
                runs[found] = run;
                found += run.items > 0;
                run = (Run){from, to, 0};
                PREFETCH(from);
                PREFETCH(from + Py_MAX(items * from_size - 1, 0));
            }
            run.items += items;
            joined += kept;
            from_end = from + items * from_size;
            to_end = to + items * to_size;
        }
        runs[found] = run;
        found += run.items > 0;
        for (int k = 0; k < found; k++)
            copy_run(canvas, cast, runs[k]);
    }
    return stacked || joined == room;
}

/* Copies each source to the start of its row of `out`, or without `rows` end to end on the first
 * axis. If the result is false, the sources are not such runs, and `out` is partly written. */
bool copy_picks(Picks *picks, const View *out, Canvas *canvas, const Rows *rows)
{
    const bool stacked = rows != NULL, can_be_runs = picks->ragged ? picks->rank > 0 : stacked;
    Cast cast;
    if (!can_be_runs || picks->rank != out->rank - stacked ||
        !choose_cast(PyArray_DESCR(picks->first), out->dtype, &cast) || cast.swap)
        return false;
    npy_intp items = 1;
    for (int axis = picks->ragged; axis < picks->rank; axis++)
        items *= out->shape[stacked + axis];
    if (!items)
        return false;
    if (!stacked)
        return copy_runs_of(picks, out, canvas, &cast, (Rows){0}, items, true, false);
    return picks->ragged ? copy_runs_of(picks, out, canvas, &cast, *rows, items, true, true)
                         : copy_runs_of(picks, out, canvas, &cast, *rows, items, false, true);
}
