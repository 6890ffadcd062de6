/* Finding the least and the greatest value: `value_range`. */
#include "vector.h"

#include <math.h>

typedef struct {
    double low, high;
} Range;

#define EACH_KIND(X)                      \
    X(U8, uint8_t, 0, UINT8_MAX)          \
    X(I8, int8_t, INT8_MIN, INT8_MAX)     \
    X(U16, uint16_t, 0, UINT16_MAX)       \
    X(I16, int16_t, INT16_MIN, INT16_MAX) \
    X(U32, uint32_t, 0, UINT32_MAX)       \
    X(I32, int32_t, INT32_MIN, INT32_MAX) \
    X(U64, uint64_t, 0, UINT64_MAX)       \
    X(I64, int64_t, INT64_MIN, INT64_MAX) \
    X(F32, float, -INFINITY, INFINITY)    \
    X(F64, double, -INFINITY, INFINITY)

/* A NaN loses every comparison. */
#define SCAN_ITEMS(KIND, T, least, greatest)                  \
    case KIND: {                                              \
        T low = greatest, high = least, item;                 \
        for (npy_intp i = 0; i < line.size; i++) {            \
            memcpy(&item, from + i * line.from, sizeof item); \
            low = item < low ? item : low;                    \
            high = item > high ? item : high;                 \
        }                                                     \
        return (Range){(double)low, (double)high};            \
    }

SPECIALIZED Range scan_items(Kind kind, const char *from, Axis line)
{
    switch (kind) {
        EACH_KIND(SCAN_ITEMS)
    default: Py_UNREACHABLE();
    }
}

#if X86 || NEON

/* Widens the bounds of each lane to take in `bytes` of items, which are at least a vector. */
VECTORIZED
SPECIALIZED void scan_lanes(Kind kind, const char *from, npy_intp bytes, void *lows, void *highs)
{
    /* The last vector may overlap the one before, since to see an item twice changes nothing. */
    const char *last = from + bytes - VECTOR_BYTES;
    Vector low = extreme(load_vector(last), load_vector(lows), kind, false);
    Vector high = extreme(load_vector(last), load_vector(highs), kind, true);
    for (; from < last; from += VECTOR_BYTES) {
        Vector items = load_vector(from);
        low = extreme(items, low, kind, false);
        high = extreme(items, high, kind, true);
    }
    store_vector(lows, low);
    store_vector(highs, high);
}

#define SCAN_VECTORS(KIND, T, least, greatest)                     \
    case KIND: {                                                   \
        enum { LANES = VECTOR_BYTES / sizeof(T) };                 \
        T low = greatest, high = least, lows[LANES], highs[LANES]; \
        for (int lane = 0; lane < LANES; lane++) {                 \
            lows[lane] = low;                                      \
            highs[lane] = high;                                    \
        }                                                          \
        scan_lanes(KIND, from, bytes, lows, highs);                \
        for (int lane = 0; lane < LANES; lane++) {                 \
            low = Py_MIN(low, lows[lane]);                         \
            high = Py_MAX(high, highs[lane]);                      \
        }                                                          \
        return (Range){(double)low, (double)high};                 \
    }

/* Compilers won't vectorize a float minimum by themselves. */
VECTORIZED static Range scan_vectors(Kind kind, npy_intp itemsize, const char *from, Axis line)
{
    npy_intp bytes = line.size * itemsize;
    if (line.from != itemsize || bytes < VECTOR_BYTES)
        return scan_items(kind, from, line);
    switch (kind) {
        EACH_KIND(SCAN_VECTORS)
    default: Py_UNREACHABLE();
    }
}

#endif

static inline Range scan(Kind kind, npy_intp itemsize, const char *from, Axis line)
{
#if X86 || NEON
    if (has_vectors)
        return scan_vectors(kind, itemsize, from, line);
#else
    (void)itemsize;
#endif
    return scan_items(kind, from, line);
}

static void widen(Range *range, const View *view)
{
    Kind kind = kind_of(view->dtype);
    if (kind == OTHER || kind == BOOL || !PyDataType_ISNOTSWAPPED(view->dtype)) {
        *range = (Range){-INFINITY, INFINITY};
        return;
    }
    npy_intp itemsize = PyDataType_ELSIZE(view->dtype), bytes = itemsize;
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
        Range part = scan(kind, itemsize, from + at.from, line);
        range->low = Py_MIN(range->low, part.low);
        range->high = Py_MAX(range->high, part.high);
    } while (advance(&at, axes, rank));
    if (thread)
        PyEval_RestoreThread(thread);
}

static bool widen_by_list(Range *range, PyObject *arrays, Py_ssize_t count)
{
    bool fine = true;
    for (Py_ssize_t i = 0; fine && i < count; i++) {
        PyObject *array;
        View view;
        if ((fine = view_item(arrays, i, count, &view, &array)))
            widen(range, &view);
        Py_XDECREF(array);
    }
    return fine;
}

static bool widen_by_picks(Range *range, PyObject *source)
{
    Picks picks;
    View view;
    bool fine = open_picks(source, &picks);
    for (npy_intp row = 0; fine && row < picks.count; row++)
        if ((fine = view_pick(&picks, row, &view)))
            widen(range, &view);
    close_picks(&picks);
    return fine;
}

PyObject *try_value_range(PyObject *const *args)
{
    const Py_ssize_t count = count_arrays(args[0]);
    Range range = {INFINITY, -INFINITY};
    if (!(count < 0 ? widen_by_picks(&range, args[0]) : widen_by_list(&range, args[0], count)))
        return NULL;
    /* Adding zero turns -0.0 into 0.0: which of them came first is an accident. */
    return Py_BuildValue("dd", range.low + 0.0, range.high + 0.0);
}
