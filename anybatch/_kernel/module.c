/* The module. C takes the common cases and hands the rest, errors included, to python.py. */
#define IMPORTS_NUMPY
#include "kernel.h"

/* The kernel's globals are all set by the import and only read after it, bar a cache in view.c
 * and the threads of crew.c. */
static PyObject *twins;
#if X86
bool has_vectors;
#endif

static PyObject *hand_over(const char *name, PyObject *const *args, Py_ssize_t count)
{
    /* The twin will meet an ordinary error again, but not an interrupt. */
    if (PyErr_Occurred() && !PyErr_ExceptionMatches(PyExc_Exception))
        return NULL;
    PyErr_Clear();
    /* The name is interned, since CPython's attribute cache would keep thousands of its copies. */
    PyObject *key = PyUnicode_InternFromString(name);
    PyObject *twin = key ? PyObject_GetAttr(twins, key) : NULL;
    Py_XDECREF(key);
    PyObject *result = twin ? PyObject_Vectorcall(twin, args, (size_t)count, NULL) : NULL;
    Py_XDECREF(twin);
    return result;
}

enum { MAX_ARGUMENTS = 7 };

/* Each with the number of arguments that it needs, and that it takes. The rest default to None. */
#define PRIMITIVES(X)                                                           \
    X(types, 1, 1, "values")                                                    \
    X(gather, 2, 2, "containers, keys")                                         \
    X(count_numbers, 1, 1, "lists")                                             \
    X(read_numbers, 1, 1, "lists")                                              \
    X(read_lists, 1, 1, "lists")                                                \
    X(spans, 4, 4, "offsets, sizes, items, rows")                               \
    X(bits, 3, 3, "bitmaps, firsts, rows")                                      \
    X(extremes, 1, 1, "table")                                                  \
    X(export, 1, 1, "arrays")                                                   \
    X(describe, 1, 1, "arrays")                                                 \
    X(value_range, 1, 1, "arrays")                                              \
    X(stack, 5, 7, "out, sources, shapes, starts, fill, later=None, rows=None") \
    X(concatenate, 3, 4, "out, sources, axis, later=None")                      \
    X(mark, 3, 4, "out, shapes, starts, later=None")                            \
    X(shift, 5, 5, "indices, axis, shapes, offsets, counts")                    \
    X(carry_out, 2, 2, "later, threads")                                        \
    X(forget_threads, 0, 0, "")                                                 \
    X(stream_as_amd, 1, 1, "yes")

#define FUNCTION(name, least, most, parameters)                                               \
    static PyObject *name(PyObject *Py_UNUSED(self), PyObject *const *args, Py_ssize_t count) \
    {                                                                                         \
        PyObject *all[MAX_ARGUMENTS] = {NULL};                                                \
        for (Py_ssize_t k = 0; k < most; k++)                                                 \
            all[k] = k < count ? args[k] : Py_None;                                           \
        PyObject *result = least <= count && count <= most ? try_##name(all) : NULL;          \
        return result ? result : hand_over(#name, args, count);                               \
    }

#define METHOD(name, least, most, parameters)                 \
    {#name, (PyCFunction)(void (*)(void))name, METH_FASTCALL, \
     #name "(" parameters ")\n--\n\nThe C twin of `python." #name "`."},

PRIMITIVES(FUNCTION)

static PyMethodDef methods[] = {PRIMITIVES(METHOD){NULL, NULL, 0, NULL}};

static PyModuleDef definition = {
    PyModuleDef_HEAD_INIT,
    .m_name = "anybatch._kernel.native",
    .m_doc = "The primitives in C.",
    .m_size = -1,
    .m_methods = methods,
};

PyMODINIT_FUNC PyInit_native(void)
{
    import_array();
#if X86
    has_vectors = detect_avx2();
#endif
    streams_as_amd = detect_amd();
    if (PyType_Ready(&ExportedType) < 0 || !prepare_views() || !prepare_picks() || !reset_crew())
        return NULL;
    twins = PyImport_ImportModule("anybatch._kernel.python");
    PyObject *module = twins ? PyModule_Create(&definition) : NULL;
#ifdef Py_GIL_DISABLED
    if (module && PyUnstable_Module_SetGIL(module, Py_MOD_GIL_NOT_USED) < 0)
        Py_CLEAR(module);
#endif
    return module;
}
