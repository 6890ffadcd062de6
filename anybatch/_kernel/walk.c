/* Walking the samples: `types` and `gather`. */
#include "kernel.h"

#include <stddef.h>

enum { MAX_TYPES = 32, WRAPPED_BYTES = 256 };

/* A tensor is little more than a pointer to its framework's own object, for which each question
 * about it will wait. This is only a hint, and harmless if the first word is something else. */
static inline void foresee_wrapped(PyObject *value)
{
    uintptr_t first_word;
    PyTypeObject *type = Py_TYPE(value);
    if (!PyType_HasFeature(type, Py_TPFLAGS_HEAPTYPE) ||
        (size_t)type->tp_basicsize < sizeof(PyObject) + sizeof first_word)
        return;
    memcpy(&first_word, value + 1, sizeof first_word);
    for (int offset = 0; offset < WRAPPED_BYTES; offset += CACHE_LINE)
        PREFETCH((const char *)(first_word + offset));
}

/* Puts new references to the distinct types in `seen`. Returns their number, or -1 if it can't. */
static int find_types(PyObject *values, PyObject **seen)
{
    PyObject *last = NULL;
    int count = 0;
    for (Py_ssize_t i = 0; i < PyList_GET_SIZE(values); i++) {
        PyObject *type = (PyObject *)Py_TYPE(PyList_GET_ITEM(values, i));
        foresee_wrapped(PyList_GET_ITEM(values, i));
        if (type == last)
            continue;
        last = type;
        int k = 0;
        while (k < count && seen[k] != type)
            k++;
        if (k < count)
            continue;
        /* A metaclass may have its own idea of which types are equal. */
        if (count == MAX_TYPES || Py_TYPE(type)->tp_hash != PyType_Type.tp_hash ||
            Py_TYPE(type)->tp_richcompare != PyType_Type.tp_richcompare)
            return -1;
        seen[count++] = type;
    }
    for (int k = 0; k < count; k++)
        Py_INCREF(seen[k]);
    return count;
}

PyObject *try_types(PyObject *const *args)
{
    PyObject *values = args[0], *seen[MAX_TYPES];
    if (!PyList_CheckExact(values))
        return NULL;
    int count;
    LOCKED(values, count = find_types(values, seen));
    if (count < 0)
        return NULL;
    PyObject *result = PyTuple_New(count);
    for (int k = 0; k < count; k++) {
        if (result)
            PyTuple_SET_ITEM(result, k, seen[k]);
        else
            Py_DECREF(seen[k]);
    }
    return result;
}

static bool is_sequence(PyObject *object)
{
    if (!PyTuple_Check(object))
        return PyList_CheckExact(object);
    /* A named tuple will do, unless it has a `len` or an indexing of its own. */
    const PyTypeObject *type = Py_TYPE(object);
    return type->tp_as_sequence->sq_length == PyTuple_Type.tp_as_sequence->sq_length &&
           type->tp_as_mapping->mp_subscript == PyTuple_Type.tp_as_mapping->mp_subscript;
}

static inline void put_value(PyObject *columns, Py_ssize_t k, Py_ssize_t row, PyObject *value)
{
    /* If it is an array, its dtype will be read soon, and mostly lies in the next cache line. */
    PREFETCH((const char *)((uintptr_t)value + offsetof(PyArrayObject_fields, descr)));
    PyList_SET_ITEM(PyList_GET_ITEM(columns, k), row, Py_NewRef(value));
}

static bool gather_dict(PyObject *dict, PyObject *keys, PyObject *columns, Py_ssize_t row)
{
    /* Samples mostly hold the very same keys in the same order, which needs no hashing. */
    bool in_order = true;
    Py_ssize_t position = 0;
    for (Py_ssize_t k = 0; k < PyTuple_GET_SIZE(keys); k++) {
        PyObject *wanted = PyTuple_GET_ITEM(keys, k), *key, *value = NULL;
        in_order = in_order && PyDict_Next(dict, &position, &key, &value) && key == wanted;
        if (!in_order && !(value = PyDict_GetItemWithError(dict, wanted)))
            return false;
        put_value(columns, k, row, value);
    }
    return true;
}

static bool gather_sequence(PyObject *items, PyObject *keys, PyObject *columns, Py_ssize_t row)
{
    for (Py_ssize_t k = 0; k < PyTuple_GET_SIZE(keys); k++) {
        PyObject *key = PyTuple_GET_ITEM(keys, k);
        Py_ssize_t index = PyLong_CheckExact(key) ? PyLong_AsSsize_t(key) : -1;
        if (index < 0 || index >= Py_SIZE(items))
            return false;
        PyObject *value = PySequence_Fast_GET_ITEM(items, index);
        put_value(columns, k, row, value);
    }
    return true;
}

static bool gather_row(PyObject *item, PyObject *keys, PyObject *columns, Py_ssize_t row)
{
    if (PyDict_CheckExact(item))
        return gather_dict(item, keys, columns, row);
    return is_sequence(item) && gather_sequence(item, keys, columns, row);
}

static bool fill_columns(PyObject *containers, Py_ssize_t rows, PyObject *keys, PyObject *columns)
{
    /* Lists with empty slots stay hidden from the collector, where Python code could find them. */
    PyObject_GC_UnTrack(columns);
    for (Py_ssize_t k = 0; k < PyTuple_GET_SIZE(keys); k++) {
        PyObject *column = PyList_New(rows);
        if (!column)
            return false;
        PyObject_GC_UnTrack(column);
        PyList_SET_ITEM(columns, k, column);
    }
    for (Py_ssize_t row = 0; row < rows; row++) {
        PyObject *item = hold_item(containers, row, rows);
        if (!item)
            return false;
        bool done;
        LOCKED(item, done = gather_row(item, keys, columns, row));
        Py_DECREF(item);
        if (!done)
            return false;
    }
    for (Py_ssize_t k = 0; k < PyTuple_GET_SIZE(keys); k++)
        PyObject_GC_Track(PyList_GET_ITEM(columns, k));
    PyObject_GC_Track(columns);
    return true;
}

typedef enum { ALIKE, UNLIKE, NOT_PLAIN } Widths;

static Widths compare_widths(PyObject *containers, Py_ssize_t width)
{
    bool alike = true;
    for (Py_ssize_t row = 0; row < PyList_GET_SIZE(containers); row++) {
        PyObject *item = PyList_GET_ITEM(containers, row);
        if (!PyDict_CheckExact(item) && !is_sequence(item))
            return NOT_PLAIN;
        alike &= (PyDict_CheckExact(item) ? PyDict_GET_SIZE(item) : Py_SIZE(item)) == width;
    }
    return alike ? ALIKE : UNLIKE;
}

PyObject *try_gather(PyObject *const *args)
{
    PyObject *containers = args[0], *keys = args[1];
    if (!PyList_CheckExact(containers) || !PyTuple_CheckExact(keys))
        return NULL;
    Py_ssize_t rows = PyList_GET_SIZE(containers), width = PyTuple_GET_SIZE(keys);
    Widths widths;
    LOCKED(containers, widths = compare_widths(containers, width));
    if (widths == NOT_PLAIN)
        return NULL;
    if (widths == UNLIKE)
        Py_RETURN_NONE;
    PyObject *columns = PyList_New(width);
    if (columns && !fill_columns(containers, rows, keys, columns))
        Py_CLEAR(columns);
    return columns;
}
