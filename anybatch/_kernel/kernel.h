/* What the files of the kernel share. The meaning of each primitive is given in python.py. */
#pragma once

#define PY_SSIZE_T_CLEAN
#include <Python.h>
#include <string.h>

#define NPY_NO_DEPRECATED_API NPY_2_0_API_VERSION
#define NPY_TARGET_VERSION NPY_2_0_API_VERSION
#define PY_ARRAY_UNIQUE_SYMBOL anybatch_numpy_api
#ifndef IMPORTS_NUMPY
#define NO_IMPORT_ARRAY
#endif
#include <numpy/arrayobject.h>

#include "compiler.h"

enum {
    CACHE_LINE = 64,
    ITEMS_AHEAD = 16,      /* looking at this many takes about as long as a fetch from memory */
    MAX_AXES = 8,          /* arrays of higher rank go to the Python twins */
    STREAM_BYTES = 2048,   /* in a shorter run, the partial cache lines undo streaming's gain */
    UNLOCK_BYTES = 1 << 20 /* less is done sooner than a busy GIL could be taken back */
};

/* The primitives. NULL, with an exception or without, hands the call to the Python twin. */
PyObject *try_types(PyObject *const *args);
PyObject *try_gather(PyObject *const *args);
PyObject *try_count_numbers(PyObject *const *args);
PyObject *try_read_numbers(PyObject *const *args);
PyObject *try_read_lists(PyObject *const *args);
PyObject *try_spans(PyObject *const *args);
PyObject *try_bits(PyObject *const *args);
PyObject *try_extremes(PyObject *const *args);
PyObject *try_export(PyObject *const *args);
PyObject *try_describe(PyObject *const *args);
PyObject *try_value_range(PyObject *const *args);
PyObject *try_stack(PyObject *const *args);
PyObject *try_concatenate(PyObject *const *args);
PyObject *try_mark(PyObject *const *args);
PyObject *try_shift(PyObject *const *args);
PyObject *try_carry_out(PyObject *const *args);
PyObject *try_forget_threads(PyObject *const *args);
PyObject *try_stream_as_amd(PyObject *const *args);

/* Runs a statement while no other thread changes a list or a dict. Like the GIL, which does this
 * where there is one, the lock is let go when the statement waits or runs Python code. */
#ifdef Py_GIL_DISABLED
#define LOCKED(container, statement)          \
    do {                                      \
        Py_BEGIN_CRITICAL_SECTION(container); \
        statement;                            \
        Py_END_CRITICAL_SECTION();            \
    } while (0)
#else
#define LOCKED(container, statement) statement
#endif

/* A new reference to an item, or NULL if the list no longer has `length` items. Another thread may
 * have changed it, and so may any call that can run Python code, even an allocation. */
static inline PyObject *hold_item(PyObject *list, Py_ssize_t index, Py_ssize_t length)
{
    PyObject *item;
    LOCKED(list, item = Py_SIZE(list) == length ? Py_NewRef(PyList_GET_ITEM(list, index)) : NULL);
    return item;
}

/* Strided iteration */

typedef struct {
    npy_intp size, from, to; /* the length, and the strides in the source and the output */
} Axis;

/* Appends an axis, merged with the one before if the two step as one. Returns the new rank. */
static inline int add_axis(Axis *axes, int rank, Axis axis)
{
    if (axis.size == 1)
        return rank;
    if (rank && axes[rank - 1].from == axis.from * axis.size &&
        axes[rank - 1].to == axis.to * axis.size)
        axis.size *= axes[--rank].size;
    axes[rank] = axis;
    return rank + 1;
}

typedef struct {
    npy_intp from, to, index[MAX_AXES];
} Position;

/* Steps to the next position in C order. After the last it is back at zero and returns false. */
static inline bool advance(Position *at, const Axis *axes, int rank)
{
    while (rank--) {
        const Axis *axis = &axes[rank];
        if (++at->index[rank] < axis->size) {
            at->from += axis->from;
            at->to += axis->to;
            return true;
        }
        at->index[rank] = 0;
        at->from -= axis->from * (axis->size - 1);
        at->to -= axis->to * (axis->size - 1);
    }
    return false;
}

/* view.c */

typedef struct {
    char *data;
    PyArray_Descr *dtype; /* borrowed */
    int rank;
    npy_intp shape[MAX_AXES], strides[MAX_AXES];
} View;

bool prepare_views(void);
bool view_tensor(PyObject *tensor, View *view);
bool same_dtype(PyArray_Descr *a, PyArray_Descr *b);
Py_ssize_t take_alike(PyObject *arrays, Py_ssize_t first, Py_ssize_t count, const View *like,
                      char *to, npy_intp bytes);

/* May run Python code, so the caller must hold the array. */
static inline bool view_array(PyObject *object, View *view)
{
    if (!PyArray_Check(object))
        return view_tensor(object, view);
    PyArrayObject *array = (PyArrayObject *)object;
    view->data = PyArray_BYTES(array);
    view->dtype = PyArray_DESCR(array);
    view->rank = PyArray_NDIM(array);
    if (view->rank > MAX_AXES || !PyDataType_ISLEGACY(view->dtype))
        return false;
    for (int axis = 0; axis < view->rank; axis++) {
        view->shape[axis] = PyArray_DIM(array, axis);
        view->strides[axis] = PyArray_STRIDE(array, axis);
    }
    return true;
}

/* Fresh samples are rarely in the cache, and an array's shape and values lie apart from it. This
 * asks for both while earlier arrays are looked at. The list must be locked. */
static inline void foresee_item(PyObject *list, Py_ssize_t index)
{
    if (index < PyList_GET_SIZE(list) && PyArray_CheckExact(PyList_GET_ITEM(list, index))) {
        PyArrayObject *array = (PyArrayObject *)PyList_GET_ITEM(list, index);
        PREFETCH((const char *)PyArray_DIMS(array));
        PREFETCH(PyArray_BYTES(array));
        PREFETCH((const char *)((uintptr_t)PyArray_BYTES(array) + CACHE_LINE - 1));
    }
}

/* export.c */

extern PyTypeObject ExportedType;

void view_exported(PyObject *exported, Py_ssize_t index, View *view, PyObject **array);
Py_ssize_t take_exported(PyObject *exported, Py_ssize_t first, char *to, npy_intp bytes);

/* The length of a list of arrays or of what `export` made of one, and -1 for anything else. */
static inline Py_ssize_t count_arrays(PyObject *arrays)
{
    bool known = PyList_CheckExact(arrays) || Py_IS_TYPE(arrays, &ExportedType);
    return known ? PySequence_Length(arrays) : -1;
}

/* Views one of `count` arrays. Whatever the result, `*array` is a new reference to it or NULL. */
static inline bool view_item(PyObject *arrays, Py_ssize_t index, Py_ssize_t count, View *view,
                             PyObject **array)
{
    if (!PyList_CheckExact(arrays)) {
        view_exported(arrays, index, view, array);
        return true;
    }
    *array = hold_item(arrays, index, count);
    return *array && view_array(*array, view);
}

/* cast.c */

typedef enum { OTHER, BOOL, U8, I8, U16, I16, U32, I32, U64, I64, F32, F64 } Kind;

typedef struct {
    Kind from, to;     /* both OTHER if the bytes are only copied */
    bool swap;         /* the source's bytes are reversed first */
    npy_intp itemsize; /* of the source */
} Cast;

Kind kind_of(PyArray_Descr *dtype);
bool choose_cast(PyArray_Descr *from, PyArray_Descr *to, Cast *cast);
void cast_items(const Cast *cast, char *to, const char *from, npy_intp count);

/* Tables */

/* A row of int64 for each sample, such as `shapes` or `starts`. None is a table of zeros. */
typedef struct {
    const char *data;
    npy_intp row_stride, stride;
} Table;

static inline bool read_table(PyObject *object, npy_intp rows, npy_intp columns, Table *table)
{
    static const int64_t zero = 0;
    *table = (Table){(const char *)&zero, 0, 0};
    if (object == Py_None)
        return true;
    PyArrayObject *array = (PyArrayObject *)object;
    if (!PyArray_CheckExact(object) || kind_of(PyArray_DESCR(array)) != I64 ||
        !PyArray_ISBEHAVED_RO(array) || PyArray_NDIM(array) != 2 ||
        PyArray_DIM(array, 0) != rows || PyArray_DIM(array, 1) != columns)
        return false;
    *table = (Table){PyArray_BYTES(array), PyArray_STRIDE(array, 0), PyArray_STRIDE(array, 1)};
    return true;
}

static inline int64_t cell(const Table *table, npy_intp row, npy_intp column)
{
    return *(const int64_t *)(table->data + row * table->row_stride + column * table->stride);
}

/* Reads a flat array of int64 as a table of one column. Returns its length, or -1 if it is none. */
static inline npy_intp read_list(PyObject *object, Table *table)
{
    PyArrayObject *array = (PyArrayObject *)object;
    *table = (Table){NULL, 0, 0};
    if (!PyArray_CheckExact(object) || kind_of(PyArray_DESCR(array)) != I64 ||
        !PyArray_ISBEHAVED_RO(array) || PyArray_NDIM(array) != 1)
        return -1;
    *table = (Table){PyArray_BYTES(array), PyArray_STRIDE(array, 0), 0};
    return PyArray_DIM(array, 0);
}

/* The row of an output that each source goes to. */
typedef struct {
    Table table;
    bool given;           /* if not, the sources take the first rows */
    npy_intp free, count; /* the first row that is not yet taken, and the rows of the output */
} Rows;

/* Returns the row of a source, or -1 unless it lies in the output and after the one before. */
static inline npy_intp next_row(Rows *rows, npy_intp source)
{
    const int64_t row = rows->given ? cell(&rows->table, source, 0) : source;
    if (row < rows->free || row >= rows->count)
        return -1;
    rows->free = (npy_intp)row + 1;
    return (npy_intp)row;
}

/* pack.c */

enum { MAX_LOADS = 8, MAX_PLANES = 4 };

/* A line of evenly spaced pixels. A pixel's items either stay together, as its channels, or each
 * goes to another plane of the output. Most lines have one channel and one plane. */
typedef struct {
    npy_intp itemsize, step, channels, channel_step;
    Axis planes;
    bool swap;
} Line;

/* How to collect one vector of each plane: the union of a few loads, each rearranged. */
typedef struct {
    int loads;       /* 0 if the line has no such recipe */
    npy_intp pixels; /* in one vector */
    npy_intp reach;  /* pixels that must remain for the loads and the store to be in bounds */
    npy_intp offsets[MAX_LOADS];
    uint8_t masks[MAX_LOADS][MAX_PLANES * 16];
} Shuffle;

void plan_shuffle(const Line *line, Shuffle *shuffle);
void pack_line(const Line *line, const Shuffle *shuffle, char *to, const char *from, npy_intp n);

/* tile.c */

enum { TILE_LINES = 64, TILE_BYTES = 256 };

bool pack_tile(const Line *line, char *tile, const char *from, npy_intp n, npy_intp rows);

/* canvas.c */

/* A contiguous output. If it is padded, boxes must come in the order of their addresses. */
typedef struct {
    char *written; /* the end of what is done, or NULL if the gaps are not to be padded */
    npy_intp itemsize;
    bool stream;       /* write past the cache */
    npy_intp period;   /* bytes of `pattern` in use; 1 if all are alike */
    char pattern[256]; /* the filler, repeated */
} Canvas;

extern bool streams_as_amd; /* set by the import, and by tests */

bool set_filler(Canvas *canvas, const char *item);
void pad_gap(const Canvas *canvas, char *gap, const char *end);
void stream_bytes(char *to, const char *from, npy_intp bytes);
bool is_worth_streaming(npy_intp output_bytes);
void finish_streaming(void);

/* 0 at the start of a cache line. */
static inline npy_intp bytes_to_next_line(const char *address)
{
    return (CACHE_LINE - (uintptr_t)address) % CACHE_LINE;
}

/* Pads up to `to`, and counts the `bytes` from there as written. */
static inline void claim(Canvas *canvas, char *to, npy_intp bytes)
{
    if (!canvas->written)
        return;
    if (canvas->written < to)
        pad_gap(canvas, canvas->written, to);
    canvas->written = to + bytes;
}

/* picks.c */

typedef struct {
    PyObject *arrays; /* a tuple, borrowed */
    Table bounds;
    npy_intp count;
    double per_position; /* chunks */
    npy_intp at;         /* the chunk that was last sought, which spans from `low` to `high` */
    int64_t low, high;
} Chunks;

/* A dense or ragged source. */
typedef struct {
    PyObject *held[3];
    Chunks chunks;
    PyArrayObject *first; /* of the chunks */
    Table starts, shapes;
    bool ragged;
    npy_intp count;
    int rank;
} Picks;

bool prepare_picks(void);
bool read_chunks(PyObject *object, Chunks *chunks);
bool find_chunk(Chunks *chunks, int64_t position);
bool open_picks(PyObject *source, Picks *picks);
void close_picks(Picks *picks);
bool view_pick(Picks *picks, npy_intp row, View *view);
bool copy_picks(Picks *picks, const View *out, Canvas *canvas, const Rows *rows);
PyObject *export_picks(PyObject *source, Picks *picks); /* in export.c */

/* Makes `chunks->at` the chunk that holds a position. Returns the place in it, or -1 for none. */
static inline int64_t seek(Chunks *chunks, int64_t position)
{
    const bool found = (chunks->low <= position && position < chunks->high) ||
                       find_chunk(chunks, position);
    return found ? position - chunks->low : -1;
}

/* move.c */

/* The part of one source that goes into the output. It is never empty. */
typedef struct {
    const char *from;
    char *to;
    Cast cast;
    int rank;
    Axis axes[MAX_AXES];
} Box;

void move_box(Canvas *canvas, Box *box);
void foresee_box(const Box *box);
void pad_around(Canvas *canvas, const Box *box);

/* backlog.c */

typedef struct Backlog Backlog;

Backlog *new_backlog(PyObject *out, const Canvas *canvas, npy_intp bytes, Py_ssize_t sources);
void put_off(Backlog *backlog, const Box *box, PyObject *owner);
PyObject *close_backlog(Backlog *backlog, char *end);
void free_backlog(Backlog *backlog);
bool carry_out_all(PyObject *capsules, Py_ssize_t threads);

/* crew.c */

/* Does parts of some work until none is left. `turn` guards the work; it is NULL for one thread. */
typedef void (*Task)(void *work, PyThread_type_lock turn);

bool reset_crew(void);
void work_together(Task task, void *work, Py_ssize_t threads);
void wait_for(PyThread_type_lock lock);
