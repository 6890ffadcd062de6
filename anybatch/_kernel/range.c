/* Finding the least and the greatest value: `value_range`. */
#include "kernel.h"

#include <math.h>

typedef struct {
    double low, high;
} Range;

/* Compilers won't vectorize a float minimum by themselves. A NaN loses every comparison. */
#define SCAN(T, least, greatest)                                             \
    {                                                                        \
        typedef T Vector __attribute__((vector_size(32)));                   \
        const npy_intp lanes = sizeof(Vector) / sizeof(T);                   \
        T low = greatest, high = least, item;                                \
        npy_intp i = 0;                                                      \
        if (line.from == sizeof(T) && line.size >= lanes) {                  \
            Vector lows = (Vector){0} + low, highs = (Vector){0} + high, v;  \
            for (; i + lanes <= line.size; i += lanes) {                     \
                memcpy(&v, from + i * sizeof(T), sizeof v);                  \
                __typeof__(v < v) less = v < lows, more = v > highs;         \
                lows = (Vector)SELECT(less, v, lows);                        \
                highs = (Vector)SELECT(more, v, highs);                      \
            }                                                                \
            for (int lane = 0; lane < lanes; lane++) {                       \
                low = lows[lane] < low ? lows[lane] : low;                   \
                high = highs[lane] > high ? highs[lane] : high;              \
            }                                                                \
        }                                                                    \
        for (; i < line.size; i++) {                                         \
            memcpy(&item, from + i * line.from, sizeof item);                \
            low = item < low ? item : low;                                   \
            high = item > high ? item : high;                                \
        }                                                                    \
        return (Range){(double)low, (double)high};                           \
    }
#define SELECT(mask, a, b) ((mask & (__typeof__(mask))a) | (~mask & (__typeof__(mask))b))

SPECIALIZED Range scan(Kind kind, const char *from, Axis line)
{
    switch (kind) {
    case U8: SCAN(uint8_t, 0, UINT8_MAX)
    case I8: SCAN(int8_t, INT8_MIN, INT8_MAX)
    case U16: SCAN(uint16_t, 0, UINT16_MAX)
    case I16: SCAN(int16_t, INT16_MIN, INT16_MAX)
    case U32: SCAN(uint32_t, 0, UINT32_MAX)
    case I32: SCAN(int32_t, INT32_MIN, INT32_MAX)
    case U64: SCAN(uint64_t, 0, UINT64_MAX)
    case I64: SCAN(int64_t, INT64_MIN, INT64_MAX)
    case F32: SCAN(float, -INFINITY, INFINITY)
    default: SCAN(double, -INFINITY, INFINITY)
    }
}

TARGET("avx2") static Range scan_avx2(Kind kind, const char *from, Axis line)
{
    return scan(kind, from, line);
}

static void widen(Range *range, const View *view)
{
    Kind kind = kind_of(view->dtype);
    if (kind == OTHER || kind == BOOL || !PyDataType_ISNOTSWAPPED(view->dtype)) {
        *range = (Range){-INFINITY, INFINITY};
        return;
    }
    npy_intp bytes = PyDataType_ELSIZE(view->dtype);
    for (int axis = 0; axis < view->rank; axis++)
        if (!view->shape[axis])
            return;

    /* Order doesn't matter, so the axes are put in the order of memory, and repeats left out. */
    const char *from = view->data;
    Axis axes[MAX_AXES];
    int sorted = 0, rank = 0;
    for (int axis = 0; axis < view->rank; axis++) {
        npy_intp size = view->shape[axis], stride = view->strides[axis];
        if (size == 1 || !stride)
            continue;
        from += Py_MIN(stride, 0) * (size - 1);
        bytes *= size;
        int k = sorted++;
        for (; k && axes[k - 1].from < Py_ABS(stride); k--)
            axes[k] = axes[k - 1];
        axes[k] = (Axis){size, Py_ABS(stride), 0};
    }
    for (int k = 0; k < sorted; k++)
        rank = add_axis(axes, rank, axes[k]);
    Axis line = rank ? axes[--rank] : (Axis){1, 0, 0};

    PyThreadState *thread = bytes >= UNLOCK_BYTES ? PyEval_SaveThread() : NULL;
    Position at = {0};
    do {
        Range part = CPU_HAS("avx2") ? scan_avx2(kind, from + at.from, line)
                                     : scan(kind, from + at.from, line);
        range->low = Py_MIN(range->low, part.low);
        range->high = Py_MAX(range->high, part.high);
    } while (advance(&at, axes, rank));
    if (thread)
        PyEval_RestoreThread(thread);
}

PyObject *try_value_range(PyObject *const *args)
{
    PyObject *arrays = args[0];
    Py_ssize_t count = count_arrays(arrays);
    if (count < 0)
        return NULL;
    Range range = {INFINITY, -INFINITY};
    for (Py_ssize_t i = 0; i < count; i++) {
        PyObject *array;
        View view;
        bool viewed = view_item(arrays, i, count, &view, &array);
        if (viewed)
            widen(&range, &view);
        Py_XDECREF(array);
        if (!viewed)
            return NULL;
    }
    /* Adding zero turns -0.0 into 0.0: which of them came first is an accident. */
    return Py_BuildValue("dd", range.low + 0.0, range.high + 0.0);
}
