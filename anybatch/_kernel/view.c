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

static const Exchange *find_exchange(PyTypeObject *type)
{
    /* A column is nearly always of one type. The reference keeps its address from being reused. */
    static PyObject *last_type;
    static const Exchange *last_exchange;
    if ((PyObject *)type == last_type)
        return last_exchange;
    Py_INCREF(type);
    PyObject *capsule = get_attribute((PyObject *)type, "__dlpack_c_exchange_api__");
    const Exchange *exchange =
        capsule ? PyCapsule_GetPointer(capsule, "dlpack_exchange_api") : NULL;
    Py_XDECREF(capsule);
    if (!exchange || exchange->major != DL_MAJOR || !exchange->export_borrowed) {
        Py_DECREF(type);
        return NULL;
    }
    last_exchange = exchange;
    Py_XSETREF(last_type, (PyObject *)type);
    return exchange;
}

static PyArray_Descr *find_dtype(const Tensor *tensor)
{
    static PyArray_Descr *dtypes[NPY_NTYPES_LEGACY];
    int type;
    switch (tensor->code << 8 | tensor->bits) {
    case DL_BOOL << 8 | 8: type = NPY_BOOL; break;
    case DL_INT << 8 | 8: type = NPY_INT8; break;
    case DL_INT << 8 | 16: type = NPY_INT16; break;
    case DL_INT << 8 | 32: type = NPY_INT32; break;
    case DL_INT << 8 | 64: type = NPY_INT64; break;
    case DL_UINT << 8 | 8: type = NPY_UINT8; break;
    case DL_UINT << 8 | 16: type = NPY_UINT16; break;
    case DL_UINT << 8 | 32: type = NPY_UINT32; break;
    case DL_UINT << 8 | 64: type = NPY_UINT64; break;
    case DL_FLOAT << 8 | 16: type = NPY_FLOAT16; break;
    case DL_FLOAT << 8 | 32: type = NPY_FLOAT32; break;
    case DL_FLOAT << 8 | 64: type = NPY_FLOAT64; break;
    default: return NULL; /* complex too: the table would hide a lazy conjugation */
    }
    if (!dtypes[type])
        dtypes[type] = PyArray_DescrFromType(type);
    return dtypes[type];
}

/* A tensor without memory exports its offset from address 0, which only a low address can be. */
static bool has_memory(PyObject *object, const char *data, int itemsize)
{
    if ((uint64_t)(uintptr_t)data >> 40)
        return true;
    PyObject *offset = PyObject_CallMethod(object, "storage_offset", NULL);
    size_t items = offset ? PyLong_AsSize_t(offset) : 0;
    Py_XDECREF(offset);
    return !PyErr_Occurred() && items * itemsize != (uintptr_t)data;
}

bool view_tensor(PyObject *object, View *view)
{
    const Exchange *exchange = find_exchange(Py_TYPE(object));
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
        if (__builtin_mul_overflow(tensor.strides[axis], tensor.bits / 8, &view->strides[axis]))
            return false;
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
