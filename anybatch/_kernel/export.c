/* Asking a framework once where its arrays lie: `export`, and the sequence that it returns. */
#include "kernel.h"

/* The table has a row for each array: its data, its dtype, its shape and its strides. */
typedef struct {
    PyObject_HEAD
    PyObject *arrays; /* a tuple, which keeps their memory alive */
    int rank;
    npy_intp *table;
} Exported;

static npy_intp *row_of(const Exported *exported, Py_ssize_t index)
{
    return exported->table + index * (2 + 2 * exported->rank);
}

void view_exported(PyObject *object, Py_ssize_t index, View *view, PyObject **array)
{
    const Exported *exported = (Exported *)object;
    const npy_intp *row = row_of(exported, index);
    view->data = (char *)row[0];
    view->dtype = (PyArray_Descr *)row[1];
    view->rank = exported->rank;
    for (int axis = 0; axis < view->rank; axis++) {
        view->shape[axis] = row[2 + 2 * axis];
        view->strides[axis] = row[3 + 2 * axis];
    }
    *array = Py_NewRef(PyTuple_GET_ITEM(exported->arrays, index));
}

/* As `take_alike`: two arrays are alike if their rows differ in nothing but the data. */
Py_ssize_t take_exported(PyObject *object, Py_ssize_t first, char *to, npy_intp bytes)
{
    const Exported *exported = (Exported *)object;
    const npy_intp *like = row_of(exported, first - 1);
    Py_ssize_t index = first;
    for (; index < PyTuple_GET_SIZE(exported->arrays); index++) {
        const npy_intp *row = row_of(exported, index);
        for (int k = 1; k < 2 + 2 * exported->rank; k++)
            if (row[k] != like[k])
                return index - first;
        if (to)
            memmove(to + (index - first) * bytes, (const char *)row[0], bytes);
    }
    return index - first;
}

static bool note_view(Exported *exported, Py_ssize_t index)
{
    PyObject *array = PyTuple_GET_ITEM(exported->arrays, index);
    View view;
    /* Only a tensor's dtype is sure to outlive the table. */
    if (PyArray_Check(array) || !view_tensor(array, &view))
        return false;
    if (!index) {
        exported->rank = view.rank;
        exported->table =
            PyMem_New(npy_intp, PyTuple_GET_SIZE(exported->arrays) * (2 + 2 * view.rank));
    }
    if (!exported->table || view.rank != exported->rank)
        return false;
    npy_intp *row = row_of(exported, index);
    PREFETCH(view.data); /* for the copy, which soon follows */
    row[0] = (npy_intp)view.data;
    row[1] = (npy_intp)view.dtype;
    for (int axis = 0; axis < view.rank; axis++) {
        row[2 + 2 * axis] = view.shape[axis];
        row[3 + 2 * axis] = view.strides[axis];
    }
    return true;
}

PyObject *try_export(PyObject *const *args)
{
    if (!PyList_CheckExact(args[0]))
        return NULL;
    Exported *exported = PyObject_New(Exported, &ExportedType);
    if (!exported)
        return NULL;
    exported->table = NULL;
    exported->arrays = PyList_AsTuple(args[0]);
    bool fine = exported->arrays && PyTuple_GET_SIZE(exported->arrays);
    for (Py_ssize_t i = 0; fine && i < PyTuple_GET_SIZE(exported->arrays); i++)
        fine = note_view(exported, i);
    if (!fine)
        Py_CLEAR(exported);
    return (PyObject *)exported;
}

/* To Python, and so to the twins, it is just the sequence of its arrays. */

static Py_ssize_t length(PyObject *self)
{
    return PyTuple_GET_SIZE(((Exported *)self)->arrays);
}

static PyObject *item(PyObject *self, Py_ssize_t index)
{
    return Py_XNewRef(PyTuple_GetItem(((Exported *)self)->arrays, index));
}

static void dealloc(PyObject *self)
{
    Py_XDECREF(((Exported *)self)->arrays);
    PyMem_Free(((Exported *)self)->table);
    PyObject_Free(self);
}

static PySequenceMethods as_sequence = {.sq_length = length, .sq_item = item};

PyTypeObject ExportedType = {
    .ob_base = PyVarObject_HEAD_INIT(NULL, 0)
    .tp_name = "anybatch._kernel.native.Exported",
    .tp_basicsize = sizeof(Exported),
    .tp_dealloc = dealloc,
    .tp_as_sequence = &as_sequence,
    .tp_flags = Py_TPFLAGS_DEFAULT,
};
