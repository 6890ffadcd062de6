/* Selecting rows of a column: `spans`, `bits` and `extremes`. */
#include "kernel.h"

static PyObject *new_list(npy_intp count, int type)
{
    return PyArray_SimpleNew(1, &count, type);
}

/* Reads entry `place` of a flat array of int32 or int64, if it has one. */
static inline bool read_offset(PyObject *object, int64_t place, int64_t *offset)
{
    PyArrayObject *array = (PyArrayObject *)object;
    if (!PyArray_CheckExact(object) || PyArray_NDIM(array) != 1 || !PyArray_ISSIGNED(array) ||
        !PyArray_ISNOTSWAPPED(array) || place >= PyArray_DIM(array, 0))
        return false;
    const char *item = PyArray_BYTES(array) + place * PyArray_STRIDE(array, 0);
    if (PyArray_ITEMSIZE(array) == sizeof(int32_t)) {
        int32_t narrow;
        memcpy(&narrow, item, sizeof narrow);
        *offset = narrow;
    } else if (PyArray_ITEMSIZE(array) == sizeof(int64_t)) {
        memcpy(offset, item, sizeof *offset);
    } else {
        return false;
    }
    return true;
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
    for (npy_intp row = 0; fine && row < count; row++) {
        const int64_t place = seek(&offsets, cell(&rows, row, 0));
        if (!(fine = place >= 0))
            break;
        PyObject *own = PyTuple_GET_ITEM(offsets.arrays, offsets.at);
        const int64_t low = cell(&items, offsets.at, 0), high = cell(&items, offsets.at + 1, 0);
        int64_t start = 0, end = 0, length = 0;
        fine = read_offset(own, place, &start) && start >= 0 && 0 <= low && low <= high;
        if (fine && sizes == Py_None) {
            fine = read_offset(own, place + 1, &end) && end >= start;
            length = fine ? end - start : 0;
        } else if (fine) {
            fine = read_offset(PyTuple_GET_ITEM(sizes, offsets.at), place, &length) && length >= 0;
        }
        if ((fine = fine && length <= high - low - start)) {
            ((int64_t *)PyArray_DATA((PyArrayObject *)starts))[row] = low + start;
            ((int64_t *)PyArray_DATA((PyArrayObject *)lengths))[row] = length;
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
    for (npy_intp row = 0; result && row < count; row++) {
        int64_t bit = seek(&bitmaps, cell(&rows, row, 0));
        PyObject *bitmap = bit < 0 ? NULL : PyTuple_GET_ITEM(bitmaps.arrays, bitmaps.at);
        PyArrayObject *bytes = (PyArrayObject *)bitmap;
        npy_bool *to = (npy_bool *)PyArray_DATA((PyArrayObject *)result) + row;
        if (bitmap == Py_None)
            *to = true;
        else if (bitmap && PyArray_CheckExact(bitmap) && PyArray_TYPE(bytes) == NPY_UINT8 &&
                 PyArray_NDIM(bytes) == 1 &&
                 !add_overflows(bit, cell(&firsts, bitmaps.at, 0), &bit) && bit >= 0 &&
                 bit >> 3 < PyArray_DIM(bytes, 0))
            *to = *(uint8_t *)PyArray_GETPTR1(bytes, bit >> 3) >> (bit & 7) & 1;
        else
            Py_CLEAR(result);
    }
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
