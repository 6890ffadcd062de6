/* The module. C takes the common cases and hands the rest, errors included, to python.py. */
#define IMPORTS_NUMPY
#include "kernel.h"

/* The kernel's globals are all set by the import and only read after it, bar a cache in view.c. */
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

#define PRIMITIVES(X)                                 \
    X(types, 1, "values")                             \
    X(gather, 2, "containers, keys")                  \
    X(count_numbers, 1, "lists")                      \
    X(read_numbers, 1, "lists")                       \
    X(export, 1, "arrays")                            \
    X(describe, 1, "arrays")                          \
    X(value_range, 1, "arrays")                       \
    X(stack, 5, "out, sources, shapes, starts, fill") \
    X(concatenate, 3, "out, sources, axis")           \
    X(mark, 3, "out, shapes, starts")

#define FUNCTION(name, arity, parameters)                                                     \
    static PyObject *name(PyObject *Py_UNUSED(self), PyObject *const *args, Py_ssize_t count) \
    {                                                                                         \
        PyObject *result = count == arity ? try_##name(args) : NULL;                          \
        return result ? result : hand_over(#name, args, count);                               \
    }

#define METHOD(name, arity, parameters)                       \
    {#name, (PyCFunction)(void (*)(void))name, METH_FASTCALL, \
     #name "(" parameters ", /)\n--\n\nThe C twin of `python." #name "`."},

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
    if (PyType_Ready(&ExportedType) < 0 || !prepare_views())
        return NULL;
    twins = PyImport_ImportModule("anybatch._kernel.python");
    PyObject *module = twins ? PyModule_Create(&definition) : NULL;
#ifdef Py_GIL_DISABLED
    if (module && PyUnstable_Module_SetGIL(module, Py_MOD_GIL_NOT_USED) < 0)
        Py_CLEAR(module);
#endif
    return module;
}
