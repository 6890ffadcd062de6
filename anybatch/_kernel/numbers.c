/* Nested lists of Python numbers: `count_numbers` and `read_numbers`. */
#include "kernel.h"

enum { MAX_RANK = NPY_MAXDIMS - 1 };

/* A read takes the dtype of the first number, and starts again if it meets a higher kind. */
typedef enum { DONE, REFUSED, NEEDS_INT, NEEDS_FLOAT } Outcome;

static bool is_nest(PyObject *object)
{
    return PyList_CheckExact(object) || PyTuple_CheckExact(object);
}

/* No Python code runs while a nest is read, so under the GIL it stays as it is and its items can
 * be borrowed. Without one they are held, and an item is NULL if it has gone. */
#ifdef Py_GIL_DISABLED
static PyObject *take_item(PyObject *nest, Py_ssize_t index)
{
    PyObject *item = NULL;
    Py_BEGIN_CRITICAL_SECTION(nest);
    if (index < Py_SIZE(nest))
        item = Py_NewRef(PySequence_Fast_GET_ITEM(nest, index));
    Py_END_CRITICAL_SECTION();
    return item;
}
#define drop_item(item) Py_XDECREF(item)
#else
#define take_item(nest, index) PySequence_Fast_GET_ITEM(nest, index)
#define drop_item(item) (void)(item)
#endif

static inline bool read_int(PyObject *number, int64_t *value)
{
    /* Ints of one digit are read in place: a call for each would triple the time. */
    PyLongObject *digits = (PyLongObject *)number;
#if PY_VERSION_HEX >= 0x030C0000
    if (PyUnstable_Long_IsCompact(digits)) {
        *value = PyUnstable_Long_CompactValue(digits);
        return true;
    }
#else
    if ((size_t)(Py_SIZE(number) + 1) <= 2) {
        *value = Py_SIZE(number) * (int64_t)digits->ob_digit[0];
        return true;
    }
#endif
    int overflow;
    *value = PyLong_AsLongLongAndOverflow(number, &overflow);
    return !overflow;
}

SPECIALIZED Outcome read_row(PyObject **items, npy_intp count, int type, void *to)
{
    const int64_t exact = (int64_t)1 << 53;
    for (npy_intp i = 0; i < count; i++) {
        PyObject *item = items[i];
        int64_t value;
        if (PyLong_CheckExact(item)) {
            if (type == NPY_BOOL)
                return NEEDS_INT;
            if (!read_int(item, &value))
                return REFUSED;
            if (type == NPY_DOUBLE && (value > exact || value < -exact))
                return REFUSED;
        } else if (PyFloat_CheckExact(item)) {
            if (type != NPY_DOUBLE)
                return NEEDS_FLOAT;
            ((double *)to)[i] = PyFloat_AS_DOUBLE(item);
            continue;
        } else if (PyBool_Check(item)) {
            value = item == Py_True;
        } else {
            return REFUSED;
        }
        if (type == NPY_BOOL)
            ((npy_bool *)to)[i] = (npy_bool)value;
        else if (type == NPY_INT64)
            ((int64_t *)to)[i] = value;
        else
            ((double *)to)[i] = (double)value;
    }
    return DONE;
}

static inline Outcome read_last_level(PyObject *nest, npy_intp count, int type, char *to)
{
    if (Py_SIZE(nest) != count)
        return REFUSED;
    PyObject **items = PySequence_Fast_ITEMS(nest);
    switch (type) {
    case NPY_BOOL: return read_row(items, count, NPY_BOOL, to);
    case NPY_INT64: return read_row(items, count, NPY_INT64, to);
    default: return read_row(items, count, NPY_DOUBLE, to);
    }
}

static Outcome read_level(PyObject *nest, PyArrayObject *out, int axis, char *to)
{
    npy_intp count = PyArray_DIM(out, axis);
    if (!is_nest(nest))
        return REFUSED;
    Outcome outcome;
    if (axis == PyArray_NDIM(out) - 1) {
        LOCKED(nest, outcome = read_last_level(nest, count, PyArray_TYPE(out), to));
        return outcome;
    }
    outcome = Py_SIZE(nest) == count ? DONE : REFUSED;
    for (npy_intp i = 0; i < count && outcome == DONE; i++) {
        PyObject *item = take_item(nest, i);
        char *row = to + i * PyArray_STRIDE(out, axis);
        outcome = item ? read_level(item, out, axis + 1, row) : REFUSED;
        drop_item(item);
    }
    return outcome;
}

static int type_of(PyObject *number)
{
    if (PyLong_CheckExact(number))
        return NPY_INT64;
    if (PyFloat_CheckExact(number))
        return NPY_DOUBLE;
    return PyBool_Check(number) ? NPY_BOOL : NPY_NOTYPE;
}

/* Follows first items down from `axis`. Returns the rank, or 0 unless they lead to a number. */
static int measure(PyObject *nest, int axis, npy_intp *shape, int *type)
{
    if (!is_nest(nest)) {
        *type = type_of(nest);
        return *type == NPY_NOTYPE ? 0 : axis;
    }
    if (axis == MAX_RANK || !(shape[axis] = Py_SIZE(nest)))
        return 0;
    PyObject *first = take_item(nest, 0);
    int rank = first ? measure(first, axis + 1, shape, type) : 0;
    drop_item(first);
    return rank;
}

/* Stops at PY_SSIZE_T_MAX. */
static Py_ssize_t count_nest(PyObject *nest)
{
    npy_intp shape[MAX_RANK];
    int type, rank = measure(nest, 0, shape, &type);
    Py_ssize_t count = rank ? shape[0] : 0;
    for (int axis = 1; axis < rank; axis++)
        count = shape[axis] > PY_SSIZE_T_MAX / count ? PY_SSIZE_T_MAX : count * shape[axis];
    return count;
}

PyObject *try_count_numbers(PyObject *const *args)
{
    PyObject *lists = args[0];
    if (!PyList_CheckExact(lists))
        return NULL;
    Py_ssize_t total = 0;
    for (Py_ssize_t i = 0; i < PyList_GET_SIZE(lists); i++) {
        PyObject *nest = take_item(lists, i);
        Py_ssize_t count = nest ? count_nest(nest) : 0;
        drop_item(nest);
        total += Py_MIN(count, PY_SSIZE_T_MAX - total);
    }
    return PyLong_FromSsize_t(total);
}

static PyObject *read_nest(PyObject *nest)
{
    npy_intp shape[MAX_RANK];
    int type, rank = measure(nest, 0, shape, &type);
    if (!rank)
        Py_RETURN_NONE;
    for (;;) {
        PyArrayObject *out = (PyArrayObject *)PyArray_SimpleNew(rank, shape, type);
        if (!out)
            return NULL;
        Outcome outcome = read_level(nest, out, 0, PyArray_BYTES(out));
        if (outcome == DONE)
            return (PyObject *)out;
        Py_DECREF(out);
        if (outcome == REFUSED)
            Py_RETURN_NONE;
        type = outcome == NEEDS_INT ? NPY_INT64 : NPY_DOUBLE;
    }
}

PyObject *try_read_numbers(PyObject *const *args)
{
    PyObject *lists = args[0];
    if (!PyList_CheckExact(lists))
        return NULL;
    Py_ssize_t count = PyList_GET_SIZE(lists);
    PyObject *arrays = PyList_New(count);
    for (Py_ssize_t i = 0; arrays && i < count; i++) {
        PyObject *nest = hold_item(lists, i, count);
        PyObject *array = nest ? read_nest(nest) : NULL;
        Py_XDECREF(nest);
        if (array)
            PyList_SET_ITEM(arrays, i, array);
        else
            Py_CLEAR(arrays);
    }
    return arrays;
}
