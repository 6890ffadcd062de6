/* Viewing an array: an ndarray, or a tensor whose type offers DLPack's C exchange table. */
#include "kernel.h"

/* The parts of the DLPack 1.x ABI that are read here. */
enum { DL_MAJOR = 1, DL_CPU = 1 };
enum { DL_INT = 0, DL_UINT = 1, DL_FLOAT = 2, DL_BOOL = 6 };

typedef struct {
    char *data;
    int32_t device_type, device_id, rank;
    uint8_t code, bits;
    uint16_t lanes;
    int64_t *shape, *strides;
    uint64_t byte_offset;
} Tensor;

typedef struct {
    uint32_t major, minor;
    void *older, *allocate, *export_owned, *import_owned;
    int (*export_borrowed)(void *object, Tensor *tensor);
} Exchange;

static PyObject *exchange_name, *offset_name;
static PyArray_Descr *dtypes[NPY_NTYPES_LEGACY];

/* Called by the import, so that no two threads race to be the first. */
bool prepare_views(void)
{
    for (int type = 0; type < NPY_NTYPES_LEGACY; type++)
        if (PyTypeNum_ISNUMBER(type) && !(dtypes[type] = PyArray_DescrFromType(type)))
            return false;
    exchange_name = PyUnicode_InternFromString("__dlpack_c_exchange_api__");
    offset_name = PyUnicode_InternFromString("storage_offset");
    return exchange_name && offset_name;
}

static const Exchange *ask_for_exchange(PyObject *type)
{
    PyObject *capsule = PyObject_GetAttr(type, exchange_name);
    const Exchange *exchange =
        capsule ? PyCapsule_GetPointer(capsule, "dlpack_exchange_api") : NULL;
    Py_XDECREF(capsule);
    return exchange && exchange->major == DL_MAJOR && exchange->export_borrowed ? exchange : NULL;
}

static const Exchange *find_exchange(PyObject *object)
{
#ifdef Py_GIL_DISABLED
    /* A cache would need a lock, which a fork can catch in the hands of another thread. */
    PyObject *type = PyObject_Type(object);
    const Exchange *exchange = ask_for_exchange(type);
#else
    /* A column is nearly always of one type. The reference keeps its address from being reused. */
    static PyObject *last_type;
    static const Exchange *last_exchange;
    if ((PyObject *)Py_TYPE(object) == last_type)
        return last_exchange;
    PyObject *type = PyObject_Type(object);
    const Exchange *exchange = ask_for_exchange(type);
    if (exchange) {
        last_exchange = exchange;
        Py_XSETREF(last_type, Py_NewRef(type));
    }
#endif
    Py_DECREF(type);
    return exchange;
}

static PyArray_Descr *find_dtype(const Tensor *tensor)
{
    switch (tensor->code << 8 | tensor->bits) {
    case DL_BOOL << 8 | 8: return dtypes[NPY_BOOL];
    case DL_INT << 8 | 8: return dtypes[NPY_INT8];
    case DL_INT << 8 | 16: return dtypes[NPY_INT16];
    case DL_INT << 8 | 32: return dtypes[NPY_INT32];
    case DL_INT << 8 | 64: return dtypes[NPY_INT64];
    case DL_UINT << 8 | 8: return dtypes[NPY_UINT8];
    case DL_UINT << 8 | 16: return dtypes[NPY_UINT16];
    case DL_UINT << 8 | 32: return dtypes[NPY_UINT32];
    case DL_UINT << 8 | 64: return dtypes[NPY_UINT64];
    case DL_FLOAT << 8 | 16: return dtypes[NPY_FLOAT16];
    case DL_FLOAT << 8 | 32: return dtypes[NPY_FLOAT32];
    case DL_FLOAT << 8 | 64: return dtypes[NPY_FLOAT64];
    default: return NULL; /* complex too: the table would hide a lazy conjugation */
    }
}

/* A tensor without memory exports its offset from address 0, which only a low address can be.
 * Such addresses are common, though: the heap of Debian's Python lies there. */
static bool has_memory(PyObject *object, const char *data, int itemsize)
{
    if ((uint64_t)(uintptr_t)data >> 40)
        return true;
    PyObject *offset = PyObject_CallMethodNoArgs(object, offset_name);
    size_t items = offset ? PyLong_AsSize_t(offset) : 0;
    Py_XDECREF(offset);
    return !PyErr_Occurred() && items * itemsize != (uintptr_t)data;
}

bool view_tensor(PyObject *object, View *view)
{
    const Exchange *exchange = find_exchange(object);
    Tensor tensor;
    if (!exchange || exchange->export_borrowed(object, &tensor) != 0)
        return false;
    if (tensor.device_type != DL_CPU || tensor.lanes != 1 || tensor.rank < 0 ||
        tensor.rank > MAX_AXES || (tensor.rank && !tensor.strides) ||
        !(view->dtype = find_dtype(&tensor)))
        return false;
    bool empty = false;
    view->rank = tensor.rank;
    for (int axis = 0; axis < tensor.rank; axis++) {
        view->shape[axis] = (npy_intp)tensor.shape[axis];
        empty |= !tensor.shape[axis];
        int64_t stride = tensor.strides[axis];
        if (stride < NPY_MIN_INTP / 8 || stride > NPY_MAX_INTP / 8) /* in bytes it may overflow */
            return false;
        view->strides[axis] = (npy_intp)stride * (tensor.bits / 8);
    }
    view->data = (char *)((uintptr_t)tensor.data + tensor.byte_offset);
    return empty || has_memory(object, view->data, tensor.bits / 8);
}

/* As `a == b`. Numbers are settled here, as each unpickled array has a dtype object of its own. */
bool same_dtype(PyArray_Descr *a, PyArray_Descr *b)
{
    if (a == b)
        return true;
    if (PyDataType_ISNUMBER(a) && PyDataType_ISNUMBER(b))
        return a->kind == b->kind && PyDataType_ELSIZE(a) == PyDataType_ELSIZE(b) &&
               PyDataType_ISNOTSWAPPED(a) == PyDataType_ISNOTSWAPPED(b);
    return PyArray_EquivTypes(a, b);
}

SPECIALIZED Py_ssize_t take_of_rank(PyObject *list, Py_ssize_t first, const View *like, int rank,
                                    char *to, npy_intp bytes)
{
    Py_ssize_t index = first;
    for (; index < PyList_GET_SIZE(list); index++) {
        if (!to)
            foresee_item(list, index + ITEMS_AHEAD);
        PyArrayObject *array = (PyArrayObject *)PyList_GET_ITEM(list, index);
        bool alike = PyArray_CheckExact(array) && PyArray_DESCR(array) == like->dtype &&
                     PyArray_NDIM(array) == rank;
        for (int axis = 0; alike && axis < rank; axis++)
            alike = PyArray_DIM(array, axis) == like->shape[axis] &&
                    PyArray_STRIDE(array, axis) == like->strides[axis];
        if (!alike)
            break;
        if (to)
            memmove(to + (index - first) * bytes, PyArray_DATA(array), bytes);
    }
    return index - first;
}

static Py_ssize_t take_from_list(PyObject *list, Py_ssize_t first, Py_ssize_t count,
                                 const View *like, char *to, npy_intp bytes)
{
    if (PyList_GET_SIZE(list) != count)
        return 0;
    return like->rank == 1 ? take_of_rank(list, first, like, 1, to, bytes)
                           : take_of_rank(list, first, like, like->rank, to, bytes);
}

/* Counts the arrays from `first` on that have the dtype, shape and strides of the one before them,
 * `like`, as most columns do throughout. Unless `to` is NULL, it copies `bytes` of each there, end
 * to end. No Python code runs meanwhile, so this is much quicker than to hold and view each. */
Py_ssize_t take_alike(PyObject *arrays, Py_ssize_t first, Py_ssize_t count, const View *like,
                      char *to, npy_intp bytes)
{
    if (!PyList_CheckExact(arrays))
        return take_exported(arrays, first, to, bytes);
    Py_ssize_t taken;
    LOCKED(arrays, taken = take_from_list(arrays, first, count, like, to, bytes));
    return taken;
}
