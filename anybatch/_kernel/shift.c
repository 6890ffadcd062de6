/* Adding each sample's offset to its indices: `shift`. */
#include "kernel.h"

/* Indices as lines along the joined axis, of which each sample has a stretch. */
typedef struct {
    char *data;
    Axis lines, along; /* their strides are in `from` */
    npy_intp samples;
    int axis;
    Table shapes, offsets, counts;
} Indices;

/* Whether all items lie in [0, limit). To an unsigned comparison, a negative one is large. */
SPECIALIZED bool all_below(const char *item, Axis line, uint64_t limit, bool wide)
{
    bool below = true;
    for (npy_intp i = 0; i < line.size; i++, item += line.from)
        below &= (uint64_t)(wide ? *(const int64_t *)item : *(const int32_t *)item) < limit;
    return below;
}

SPECIALIZED void add(char *item, Axis line, int64_t offset, bool wide)
{
    for (npy_intp i = 0; i < line.size; i++, item += line.from)
        if (wide)
            *(int64_t *)item += offset;
        else
            *(int32_t *)item += (int32_t)offset;
}

/* Checks every stretch, or else shifts it. Returns false at the first that fails the check. */
SPECIALIZED bool go_through(const Indices *indices, bool wide, bool checks)
{
    const int64_t most = wide ? INT64_MAX : INT32_MAX;
    for (npy_intp line = 0; line < indices->lines.size; line++) {
        char *item = indices->data + line * indices->lines.from;
        for (npy_intp row = 0; row < indices->samples; row++) {
            Axis stretch = {(npy_intp)cell(&indices->shapes, row, indices->axis),
                            indices->along.from, 0};
            int64_t offset = cell(&indices->offsets, row, line);
            int64_t count = cell(&indices->counts, row, line);
            if (!checks)
                add(item, stretch, offset, wide);
            else if (offset < 0 || count < 0 || count > most - offset ||
                     !all_below(item, stretch, (uint64_t)count, wide))
                return false;
            item += stretch.size * stretch.from;
        }
    }
    return true;
}

SPECIALIZED bool check_and_shift(const Indices *indices, bool wide)
{
    return go_through(indices, wide, true) && go_through(indices, wide, false);
}

static bool stretches_fill_a_line(const Indices *indices)
{
    int64_t left = indices->along.size;
    for (npy_intp row = 0; row < indices->samples; row++) {
        int64_t length = cell(&indices->shapes, row, indices->axis);
        if (length < 0 || length > left)
            return false;
        left -= length;
    }
    return !left;
}

/* Reads a table that has a column for each line, or one for all. */
static bool read_by_line(PyObject *object, const Indices *indices, Table *table)
{
    if (object == Py_None)
        return false;
    if (!read_table(object, indices->samples, 1, table))
        return read_table(object, indices->samples, indices->lines.size, table);
    table->stride = 0;
    return true;
}

PyObject *try_shift(PyObject *const *args)
{
    PyArrayObject *array = (PyArrayObject *)args[0];
    if (!PyArray_Check(args[0]) || !PyLong_CheckExact(args[1]) || !PyArray_CheckExact(args[2]))
        return NULL;
    const Kind kind = kind_of(PyArray_DESCR(array));
    const Py_ssize_t rank = PyArray_NDIM(array), axis = PyLong_AsSsize_t(args[1]);
    if ((kind != I32 && kind != I64) || !PyArray_ISBEHAVED(array) || !PyArray_SIZE(array) ||
        rank > 2 || axis < 0 || axis >= rank)
        return NULL;
    Indices indices = {
        .data = PyArray_BYTES(array),
        .lines = {1, 0, 0},
        .along = {PyArray_DIM(array, (int)axis), PyArray_STRIDE(array, (int)axis), 0},
        .samples = PyObject_Length(args[2]),
        .axis = (int)axis,
    };
    if (rank == 2)
        indices.lines = (Axis){PyArray_DIM(array, !axis), PyArray_STRIDE(array, !axis), 0};
    if (!read_table(args[2], indices.samples, rank, &indices.shapes) ||
        !read_by_line(args[3], &indices, &indices.offsets) ||
        !read_by_line(args[4], &indices, &indices.counts) || !stretches_fill_a_line(&indices))
        return NULL;
    bool done = kind == I64 ? check_and_shift(&indices, true) : check_and_shift(&indices, false);
    return PyBool_FromLong(done);
}
