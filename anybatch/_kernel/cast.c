/* Casting contiguous items, which need not be aligned. */
#include "kernel.h"

Kind kind_of(PyArray_Descr *dtype)
{
    int type = dtype->type_num;
    if (!PyTypeNum_ISINTEGER(type))
        return type == NPY_BOOL ? BOOL : type == NPY_FLOAT ? F32 : type == NPY_DOUBLE ? F64 : OTHER;
    bool sign = PyTypeNum_ISSIGNED(type);
    switch (PyDataType_ELSIZE(dtype)) {
    case 1: return sign ? I8 : U8;
    case 2: return sign ? I16 : U16;
    case 4: return sign ? I32 : U32;
    default: return sign ? I64 : U64;
    }
}

/* Whether a copy of the bytes is a copy of the value. NumPy skips the gaps between fields. */
static bool is_plain(PyArray_Descr *dtype)
{
    return !PyDataType_REFCHK(dtype) && !PyDataType_HASFIELDS(dtype) && PyDataType_ELSIZE(dtype);
}

/* Returns false if there is no loop for the pair. */
bool choose_cast(PyArray_Descr *from, PyArray_Descr *to, Cast *cast)
{
    *cast = (Cast){OTHER, OTHER, false, PyDataType_ELSIZE(from)};
    if (!is_plain(from) || !is_plain(to))
        return false;
    if (to->type_num != NPY_BOOL && same_dtype(from, to))
        return true;
    Kind source = kind_of(from), target = kind_of(to);
    if (!PyDataType_ISNOTSWAPPED(to))
        return false;
    cast->swap = !PyDataType_ISNOTSWAPPED(from);
    if (source == OTHER || target == OTHER)
        return from->type_num == NPY_HALF && to->type_num == NPY_HALF;
    if (source != target || source == BOOL) {
        cast->from = source;
        cast->to = target;
    }
    /* C leaves a float that an integer can't hold undefined. */
    return source < F32 || target >= F32;
}

#define LOOP(From, To, value)                               \
    for (npy_intp i = 0; i < count; i++) {                  \
        From item;                                          \
        memcpy(&item, from + i * sizeof item, sizeof item); \
        To result = (To)(value);                            \
        memcpy(to + i * sizeof(To), &result, sizeof(To));   \
    }                                                       \
    return;

/* Integers wrap, so one loop serves both signs of the result. */
#define FROM_INTEGER(From, value)                   \
    switch (cast->to) {                             \
    case BOOL: LOOP(From, uint8_t, item != 0)       \
    case U8: case I8: LOOP(From, uint8_t, value)    \
    case U16: case I16: LOOP(From, uint16_t, value) \
    case U32: case I32: LOOP(From, uint32_t, value) \
    case U64: case I64: LOOP(From, uint64_t, value) \
    case F32: LOOP(From, float, value)              \
    default: LOOP(From, double, value)              \
    }

SPECIALIZED void convert(const Cast *cast, char *restrict to, const char *restrict from,
                         npy_intp count)
{
    switch (cast->from) {
    case BOOL: FROM_INTEGER(uint8_t, item != 0)
    case U8: FROM_INTEGER(uint8_t, item)
    case I8: FROM_INTEGER(int8_t, item)
    case U16: FROM_INTEGER(uint16_t, item)
    case I16: FROM_INTEGER(int16_t, item)
    case U32: FROM_INTEGER(uint32_t, item)
    case I32: FROM_INTEGER(int32_t, item)
    case U64: FROM_INTEGER(uint64_t, item)
    case I64: FROM_INTEGER(int64_t, item)
    case F32: LOOP(float, double, item)
    default: LOOP(double, float, item)
    }
}

/* The same loops, which the compiler vectorizes by itself. */
VECTORIZED static void convert_vectors(const Cast *cast, char *restrict to,
                                       const char *restrict from, npy_intp count)
{
    convert(cast, to, from, count);
}

void cast_items(const Cast *cast, char *to, const char *from, npy_intp count)
{
    if (has_vectors)
        convert_vectors(cast, to, from, count);
    else
        convert(cast, to, from, count);
}
