/* Selecting rows of a column: `spans`, `bits` and `extremes`. */
#include "kernel.h"

static PyObject *new_list(npy_intp count, int type)
{
    return PyArray_SimpleNew(1, &count, type);
}

/* A flat array of int32 or int64. Any other object has no entries. */
typedef struct {
    const char *data;
    npy_intp count, stride;
    bool narrow;
} Offsets;

static Offsets view_offsets(PyObject *object)
{
    PyArrayObject *array = (PyArrayObject *)object;
    if (!PyArray_CheckExact(object) || PyArray_NDIM(array) != 1 || !PyArray_ISSIGNED(array) ||
        !PyArray_ISNOTSWAPPED(array) || PyArray_ITEMSIZE(array) < (npy_intp)sizeof(int32_t))
        return (Offsets){0};
    const bool narrow = PyArray_ITEMSIZE(array) == sizeof(int32_t);
    return (Offsets){PyArray_BYTES(array), PyArray_DIM(array, 0), PyArray_STRIDE(array, 0), narrow};
}

/* Returns entry `place`, or -1 if there is none. */
static inline int64_t offset_at(Offsets offsets, int64_t place)
{
    int32_t narrow;
    int64_t wide;
    if (place >= offsets.count)
        return -1;
    const char *item = offsets.data + place * offsets.stride;
    if (offsets.narrow) {
        memcpy(&narrow, item, sizeof narrow);
        return narrow;
    }
    memcpy(&wide, item, sizeof wide);
    return wide;
}

PyObject *try_spans(PyObject *const *args)
{
    Chunks offsets;
    Table items, rows;
    PyObject *sizes = args[1];
    const npy_intp count = read_list(args[3], &rows);
    if (count < 0 || !read_chunks(args[0], &offsets) ||
        read_list(args[2], &items) != offsets.count + 1 ||
        !(sizes == Py_None || (PyTuple_CheckExact(sizes) && Py_SIZE(sizes) == offsets.count)))
        return NULL;
    PyObject *starts = new_list(count, NPY_INT64);
    PyObject *lengths = starts ? new_list(count, NPY_INT64) : NULL;
    bool fine = lengths != NULL;
    /* The outer loop takes a turn for each change of chunk. */
    for (npy_intp row = 0; fine && row < count;) {
        if (!(fine = seek(&offsets, cell(&rows, row, 0)) >= 0))
            break;
        const bool has_sizes = sizes != Py_None;
        const Offsets own = view_offsets(PyTuple_GET_ITEM(offsets.arrays, offsets.at));
        const Offsets others = has_sizes ? view_offsets(PyTuple_GET_ITEM(sizes, offsets.at)) : own;
        const int64_t low = cell(&items, offsets.at, 0), high = cell(&items, offsets.at + 1, 0);
        const int64_t first = offsets.low, last = offsets.high;
        const Table own_rows = rows;
        int64_t *to_starts = PyArray_DATA((PyArrayObject *)starts);
        int64_t *to_lengths = PyArray_DATA((PyArrayObject *)lengths);
        fine = 0 <= low && low <= high;
        for (; fine && row < count; row++) {
            const int64_t position = cell(&own_rows, row, 0);
            if (position < first || position >= last)
                break;
            const int64_t start = offset_at(own, position - first);
            const int64_t other = offset_at(others, position - first + !has_sizes);
            if (!(fine = start >= 0 && other >= 0))
                break;
            const int64_t length = has_sizes ? other : other - start;
            fine = length >= 0 && length <= high - low - start;
            to_starts[row] = fine ? low + start : 0;
            to_lengths[row] = length;
        }
    }
    PyObject *result = fine ? PyTuple_Pack(2, starts, lengths) : NULL;
    Py_XDECREF(starts);
    Py_XDECREF(lengths);
    return result;
}

PyObject *try_bits(PyObject *const *args)
{
    Chunks bitmaps;
    Table firsts, rows;
    const npy_intp count = read_list(args[2], &rows);
    if (count < 0 || !read_chunks(args[0], &bitmaps) ||
        read_list(args[1], &firsts) != bitmaps.count)
        return NULL;
    PyObject *result = new_list(count, NPY_BOOL);
    bool fine = result != NULL;
    /* The outer loop takes a turn for each change of chunk. */
    for (npy_intp row = 0; fine && row < count;) {
        if (!(fine = seek(&bitmaps, cell(&rows, row, 0)) >= 0))
            break;
        PyObject *bitmap = PyTuple_GET_ITEM(bitmaps.arrays, bitmaps.at);
        PyArrayObject *array = (PyArrayObject *)bitmap;
        const bool all_set = bitmap == Py_None;
        if (!(fine = all_set || (PyArray_CheckExact(bitmap) && PyArray_TYPE(array) == NPY_UINT8 &&
                                 PyArray_NDIM(array) == 1)))
            break;
        const uint8_t *bytes = all_set ? NULL : PyArray_DATA(array);
        const npy_intp size = all_set ? 0 : PyArray_DIM(array, 0);
        const npy_intp stride = all_set ? 0 : PyArray_STRIDE(array, 0);
        const int64_t first = bitmaps.low, last = bitmaps.high;
        const int64_t first_bit = cell(&firsts, bitmaps.at, 0);
        const Table own_rows = rows;
        npy_bool *to = PyArray_DATA((PyArrayObject *)result);
        for (; fine && row < count; row++) {
            int64_t bit, position = cell(&own_rows, row, 0);
            if (position < first || position >= last)
                break;
            if (all_set)
                to[row] = true;
            else if ((fine = !add_overflows(position - first, first_bit, &bit) && bit >= 0 &&
                             bit >> 3 < size))
                to[row] = bytes[(bit >> 3) * stride] >> (bit & 7) & 1;
        }
    }
    if (!fine)
        Py_CLEAR(result);
    return result;
}

PyObject *try_extremes(PyObject *const *args)
{
    PyArrayObject *array = (PyArrayObject *)args[0];
    if (!PyArray_CheckExact(args[0]) || PyArray_NDIM(array) != 2)
        return NULL;
    const npy_intp rows = PyArray_DIM(array, 0), rank = PyArray_DIM(array, 1);
    Table table;
    if (!rows || rank > MAX_AXES || !read_table(args[0], rows, rank, &table))
        return NULL;
    npy_intp low[MAX_AXES], high[MAX_AXES];
    for (npy_intp axis = 0; axis < rank; axis++) {
        int64_t least = INT64_MAX, most = INT64_MIN;
        for (npy_intp row = 0; row < rows; row++) {
            least = Py_MIN(least, cell(&table, row, axis));
            most = Py_MAX(most, cell(&table, row, axis));
        }
        low[axis] = (npy_intp)least;
        high[axis] = (npy_intp)most;
        if (low[axis] != least || high[axis] != most)
            return NULL;
    }
    PyObject *smallest = PyArray_IntTupleFromIntp((int)rank, low);
    PyObject *largest = smallest ? PyArray_IntTupleFromIntp((int)rank, high) : NULL;
    PyObject *result = largest ? PyTuple_Pack(2, smallest, largest) : NULL;
    Py_XDECREF(smallest);
    Py_XDECREF(largest);
    return result;
}
