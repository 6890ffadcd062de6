/* Reading the dtypes and shapes of a column: `describe`. */
#include "kernel.h"

typedef struct {
    PyObject *dtypes;     /* a list of the distinct ones */
    PyArrayObject *sizes; /* made once the first array gives the rank */
    npy_intp low[MAX_AXES], high[MAX_AXES];
} Survey;

static bool note_dtype(PyObject *dtypes, PyArray_Descr *dtype)
{
    bool known = false;
    Py_INCREF(dtype); /* comparing structured dtypes can run Python code */
    for (Py_ssize_t k = 0; !known && k < PyList_GET_SIZE(dtypes); k++)
        known = same_dtype((PyArray_Descr *)PyList_GET_ITEM(dtypes, k), dtype);
    known = known || PyList_Append(dtypes, (PyObject *)dtype) == 0;
    Py_DECREF(dtype);
    return known;
}

static inline bool note_view(Survey *survey, const View *view, npy_intp row, npy_intp rows)
{
    bool as_first = row && (PyObject *)view->dtype == PyList_GET_ITEM(survey->dtypes, 0);
    if (!as_first && !note_dtype(survey->dtypes, view->dtype))
        return false;
    if (!row) {
        npy_intp shape[] = {rows, view->rank};
        survey->sizes = (PyArrayObject *)PyArray_SimpleNew(2, shape, NPY_INT64);
    }
    if (!survey->sizes || PyArray_DIM(survey->sizes, 1) != view->rank)
        return false;
    int64_t *sizes = (int64_t *)PyArray_DATA(survey->sizes) + row * view->rank;
    for (int axis = 0; axis < view->rank; axis++) {
        npy_intp size = view->shape[axis];
        sizes[axis] = size;
        survey->low[axis] = row ? Py_MIN(survey->low[axis], size) : size;
        survey->high[axis] = row ? Py_MAX(survey->high[axis], size) : size;
    }
    return true;
}

/* Gives the next `count` rows of the table the shape of the first, and returns that count. */
static Py_ssize_t repeat_first_shape(Survey *survey, Py_ssize_t count)
{
    int64_t *sizes = PyArray_DATA(survey->sizes);
    npy_intp rank = PyArray_DIM(survey->sizes, 1);
    for (npy_intp axis = 0; axis < rank; axis++) {
        const int64_t size = sizes[axis];
        for (npy_intp row = 1; row <= count; row++)
            sizes[row * rank + axis] = size;
    }
    return count;
}

static PyObject *report(const Survey *survey)
{
    int rank = (int)PyArray_DIM(survey->sizes, 1);
    PyObject *dtypes = PyList_AsTuple(survey->dtypes);
    PyObject *low = dtypes ? PyArray_IntTupleFromIntp(rank, survey->low) : NULL;
    PyObject *high = low ? PyArray_IntTupleFromIntp(rank, survey->high) : NULL;
    PyObject *result = high ? PyTuple_Pack(4, dtypes, low, high, survey->sizes) : NULL;
    Py_XDECREF(dtypes);
    Py_XDECREF(low);
    Py_XDECREF(high);
    return result;
}

PyObject *try_describe(PyObject *const *args)
{
    PyObject *arrays = args[0];
    Py_ssize_t rows = count_arrays(arrays);
    if (rows <= 0)
        return NULL;
    Survey survey = {.dtypes = PyList_New(0)};
    bool fine = survey.dtypes;
    for (Py_ssize_t row = 0; fine && row < rows; row++) {
        PyObject *array;
        View view;
        if (PyList_CheckExact(arrays))
            LOCKED(arrays, foresee_item(arrays, row + ITEMS_AHEAD));
        fine = view_item(arrays, row, rows, &view, &array) && note_view(&survey, &view, row, rows);
        if (fine && !row)
            row += repeat_first_shape(&survey, take_alike(arrays, 1, rows, &view, NULL, 0));
        Py_XDECREF(array);
    }
    PyObject *result = fine ? report(&survey) : NULL;
    Py_XDECREF(survey.dtypes);
    Py_XDECREF(survey.sizes);
    return result;
}
