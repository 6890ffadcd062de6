/* Asking a framework once where its arrays lie: `export`, and the sequence that it returns. */
#include "kernel.h"

/* The table has a row for each array: its data, its dtype, its shape and its strides. */
typedef struct {
    PyObject_HEAD
    PyObject *arrays; /* a tuple, or a dense or ragged source */
    PyObject *chunks; /* the arrays of such a source, which keep its memory alive, or else NULL */
    Py_ssize_t count;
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
    *array = Py_NewRef(exported->chunks ? exported->chunks
                                        : PyTuple_GET_ITEM(exported->arrays, index));
}

/* As `take_alike`: two arrays are alike if their rows differ in nothing but the data. */
Py_ssize_t take_exported(PyObject *object, Py_ssize_t first, char *to, npy_intp bytes)
{
    const Exported *exported = (Exported *)object;
    const npy_intp *like = row_of(exported, first - 1);
    Py_ssize_t index = first;
    for (; index < exported->count; index++) {
        const npy_intp *row = row_of(exported, index);
        for (int k = 1; k < 2 + 2 * exported->rank; k++)
            if (row[k] != like[k])
                return index - first;
        if (to)
            memmove(to + (index - first) * bytes, (const char *)row[0], bytes);
    }
    return index - first;
}

static Exported *new_exported(PyObject *arrays, PyObject *chunks, Py_ssize_t count)
{
    Exported *exported = PyObject_New(Exported, &ExportedType);
    if (exported) {
        exported->arrays = Py_NewRef(arrays);
        exported->chunks = Py_XNewRef(chunks);
        exported->count = count;
        exported->table = NULL;
    }
    return exported;
}

static bool note_view(Exported *exported, Py_ssize_t index, const View *view)
{
    if (!index) {
        exported->rank = view->rank;
        exported->table = PyMem_New(npy_intp, exported->count * (2 + 2 * view->rank));
    }
    if (!exported->table || view->rank != exported->rank)
        return false;
    npy_intp *row = row_of(exported, index);
    PREFETCH(view->data); /* for the copy, which soon follows */
    row[0] = (npy_intp)view->data;
    row[1] = (npy_intp)view->dtype;
    for (int axis = 0; axis < view->rank; axis++) {
        row[2 + 2 * axis] = view->shape[axis];
        row[3 + 2 * axis] = view->strides[axis];
    }
    return true;
}

PyObject *try_export(PyObject *const *args)
{
    PyObject *arrays = PyList_CheckExact(args[0]) ? PyList_AsTuple(args[0]) : NULL;
    if (!arrays)
        return NULL;
    Exported *exported = new_exported(arrays, NULL, PyTuple_GET_SIZE(arrays));
    bool fine = exported && exported->count;
    for (Py_ssize_t i = 0; fine && i < exported->count; i++) {
        PyObject *array = PyTuple_GET_ITEM(arrays, i);
        View view;
        /* Only a tensor's dtype is sure to outlive the table. */
        fine = !PyArray_Check(array) && view_tensor(array, &view) && note_view(exported, i, &view);
    }
    Py_DECREF(arrays);
    if (!fine)
        Py_CLEAR(exported);
    return (PyObject *)exported;
}

/* Lists where the rows of a dense or ragged source lie, for use within the same call. */
PyObject *export_picks(PyObject *source, Picks *picks)
{
    Exported *exported = new_exported(source, picks->chunks.arrays, picks->count);
    View view;
    for (Py_ssize_t i = 0; exported && i < picks->count; i++)
        if (!view_pick(picks, i, &view) || !note_view(exported, i, &view))
            Py_CLEAR(exported);
    return (PyObject *)exported;
}

/* To Python, and so to the twins, it is just the sequence of its arrays. */

static Py_ssize_t length(PyObject *self)
{
    return ((Exported *)self)->count;
}

static PyObject *item(PyObject *self, Py_ssize_t index)
{
    return PySequence_GetItem(((Exported *)self)->arrays, index);
}

static void dealloc(PyObject *self)
{
    Py_XDECREF(((Exported *)self)->arrays);
    Py_XDECREF(((Exported *)self)->chunks);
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
