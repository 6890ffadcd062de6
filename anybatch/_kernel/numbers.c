/* Nested lists of Python numbers: `count_numbers`, `read_numbers` and `read_lists`. */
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

/* Writes a nest of this shape at `*to`, and moves that on past what it has written. */
static Outcome read_level(PyObject *nest, const npy_intp *shape, int rank, int type, char **to)
{
    if (!is_nest(nest))
        return REFUSED;
    Outcome outcome;
    if (rank == 1) {
        LOCKED(nest, outcome = read_last_level(nest, *shape, type, *to));
        *to += *shape * (type == NPY_BOOL ? 1 : 8);
        return outcome;
    }
    outcome = Py_SIZE(nest) == *shape ? DONE : REFUSED;
    for (npy_intp i = 0; i < *shape && outcome == DONE; i++) {
        PyObject *item = take_item(nest, i);
        outcome = item ? read_level(item, shape + 1, rank - 1, type, to) : REFUSED;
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
        char *to = PyArray_BYTES(out);
        Outcome outcome = read_level(nest, shape, rank, type, &to);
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

/* The result of `read_lists`, as it is being made. */
typedef struct {
    PyObject *values, *starts, *shapes;
    int rank, type;
    npy_intp room, used, odd; /* elements of `values`; those written; the rows left out */
} Lists;

/* Finds the rank, and notes the shape of each list that seems to have it. */
static bool measure_lists(PyObject *lists, npy_intp count, Lists *read)
{
    for (npy_intp row = 0; row < count; row++) {
        PyObject *nest = hold_item(lists, row, count);
        if (!nest)
            return false;
        npy_intp shape[MAX_RANK];
        int type, rank = PyList_CheckExact(nest) ? measure(nest, 0, shape, &type) : 0;
        Py_DECREF(nest);
        if (rank && !read->rank) {
            npy_intp size[] = {count, rank};
            read->rank = rank;
            if (!(read->shapes = PyArray_ZEROS(2, size, NPY_INT64, false)))
                return false;
        }
        if (!rank || rank != read->rank)
            continue;
        npy_intp size = 1;
        for (int axis = 0; axis < rank; axis++) {
            if (axis && shape[axis] > NPY_MAX_INTP / size)
                return false;
            size *= shape[axis];
            *(int64_t *)PyArray_GETPTR2((PyArrayObject *)read->shapes, row, axis) = shape[axis];
        }
        if (size > NPY_MAX_INTP - read->room)
            return false;
        read->room += size;
    }
    return true;
}

/* Reads one list behind those before it, or leaves it out. Returns the dtype that it needs, which
 * is another if the reading must start again, and NPY_NOTYPE after an error. */
static int read_list_row(PyObject *nest, npy_intp row, Lists *read)
{
    int64_t *start = PyArray_GETPTR1((PyArrayObject *)read->starts, row);
    int64_t *sizes = PyArray_GETPTR2((PyArrayObject *)read->shapes, row, 0);
    npy_intp shape[MAX_RANK], size = 1;
    for (int axis = 0; axis < read->rank; axis++)
        size *= shape[axis] = (npy_intp)sizes[axis];
    Outcome outcome = PyList_CheckExact(nest) && !Py_SIZE(nest) ? DONE : REFUSED;
    if (size) {
        char *to = PyArray_GETPTR1((PyArrayObject *)read->values, read->used);
        outcome = read_level(nest, shape, read->rank, read->type, &to);
    }
    if (outcome == DONE) {
        *start = read->used;
        read->used += size;
        return read->type;
    }
    if (outcome != REFUSED) { /* only a list that is good throughout may raise the dtype */
        PyObject *alone = read_nest(nest);
        if (!alone)
            return NPY_NOTYPE;
        const bool is_good = alone != Py_None;
        Py_DECREF(alone);
        if (is_good)
            return outcome == NEEDS_INT ? NPY_INT64 : NPY_DOUBLE;
    }
    memset(sizes, 0, read->rank * sizeof *sizes);
    *start = -1;
    read->odd++;
    return read->type;
}

static bool fill_lists(PyObject *lists, npy_intp count, Lists *read)
{
    for (int type = NPY_BOOL;;) {
        read->type = type;
        read->used = read->odd = 0;
        Py_XSETREF(read->values, PyArray_SimpleNew(1, &read->room, type));
        if (!read->values)
            return false;
        for (npy_intp row = 0; row < count && type == read->type; row++) {
            PyObject *nest = hold_item(lists, row, count);
            type = nest ? read_list_row(nest, row, read) : NPY_NOTYPE;
            Py_XDECREF(nest);
        }
        if (type == read->type || type == NPY_NOTYPE)
            return type != NPY_NOTYPE;
    }
}

PyObject *try_read_lists(PyObject *const *args)
{
    if (!PyList_CheckExact(args[0]))
        return NULL;
    npy_intp count = PyList_GET_SIZE(args[0]);
    Lists read = {0};
    PyObject *result = NULL;
    const bool measured = measure_lists(args[0], count, &read);
    if (measured && !read.rank) {
        result = Py_NewRef(Py_None);
    } else if (measured && (read.starts = PyArray_SimpleNew(1, &count, NPY_INT64)) &&
               fill_lists(args[0], count, &read)) {
        PyObject *values = PySequence_GetSlice(read.values, 0, read.used);
        result = values ? Py_BuildValue("NOOn", values, read.starts, read.shapes, read.odd) : NULL;
    }
    Py_XDECREF(read.values);
    Py_XDECREF(read.starts);
    Py_XDECREF(read.shapes);
    return result;
}
