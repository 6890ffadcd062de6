/* Placing sources in an output: `stack`, `concatenate` and `mark`. */
#include "kernel.h"

#define NO_PADDING NULL /* as a fill */

enum { MAX_RUNS = 4 }; /* as in a list of edges, or of triangles */

/* The boxes of one output are either moved at once, or put off in a backlog. */
typedef struct {
    View out;
    char *end;
    Canvas canvas;
    PyArray_Descr *dtype; /* of the last source, which `cast` is for */
    Cast cast;
    Backlog *backlog;
    PyObject *later; /* the caller's list for backlogs, or None */
} Job;

static bool has_shape(const Table *shapes, npy_intp row, const npy_intp *shape, int rank)
{
    for (int axis = 0; axis < rank; axis++)
        if (cell(shapes, row, axis) != shape[axis])
            return false;
    return true;
}

static bool read_filler(Job *job, PyObject *fill)
{
    if (fill == Py_None || fill == NO_PADDING)
        return set_filler(&job->canvas, NULL);
    PyArrayObject *array = (PyArrayObject *)fill;
    if (!PyArray_CheckExact(fill) || PyArray_NDIM(array) ||
        !same_dtype(PyArray_DESCR(array), job->out.dtype))
        return false;
    const char *item = PyArray_BYTES(array);
    return set_filler(&job->canvas, PyArray_ISBOOL(array) && *item ? "\1" : item);
}

/* Must be followed by `end_job` if it succeeds. There may be up to `sources` calls of `place`. */
static bool begin_job(Job *job, PyObject *out, Py_ssize_t sources, PyObject *fill, PyObject *later)
{
    PyArrayObject *array = (PyArrayObject *)out;
    /* It may be of a subclass, as pinned memory is. */
    if (!PyArray_Check(out) || !PyArray_IS_C_CONTIGUOUS(array) ||
        !PyArray_ISWRITEABLE(array) || !PyArray_NDIM(array) || !view_array(out, &job->out) ||
        !choose_cast(job->out.dtype, job->out.dtype, &job->cast) ||
        (later != Py_None && !PyList_CheckExact(later)))
        return false;
    npy_intp bytes = job->canvas.itemsize = PyArray_ITEMSIZE(array);
    for (int axis = job->out.rank; axis--; bytes *= job->out.shape[axis])
        job->out.strides[axis] = bytes; /* NumPy's may be anything on an axis of length 1 */
    job->end = job->out.data + bytes;
    job->canvas.written = fill == NO_PADDING ? NULL : job->out.data;
    job->canvas.stream = is_worth_streaming(bytes);
    job->dtype = (PyArray_Descr *)Py_NewRef(job->out.dtype);
    Py_INCREF(job->out.dtype);
    if (!read_filler(job, fill)) {
        Py_DECREF(job->dtype);
        Py_DECREF(job->out.dtype);
        return false;
    }
    /* Even with no list to wait in, a large output is written without the GIL. */
    bool waits = later != Py_None || bytes >= UNLOCK_BYTES;
    job->backlog = waits ? new_backlog(out, &job->canvas, bytes, sources) : NULL;
    job->later = later;
    return true;
}

/* Adds the job's backlog to the caller's list, or carries it out if there is none. */
static bool hand_in(Job *job)
{
    PyObject *capsule = close_backlog(job->backlog, job->end);
    if (!capsule)
        return false;
    bool fine;
    if (job->later == Py_None) {
        PyObject *capsules = PyTuple_Pack(1, capsule);
        fine = capsules && carry_out_all(capsules, 1);
        Py_XDECREF(capsules);
    } else {
        fine = PyList_Append(job->later, capsule) == 0;
    }
    Py_DECREF(capsule);
    return fine;
}

static PyObject *end_job(Job *job, bool fine)
{
    if (job->backlog && fine)
        fine = hand_in(job);
    else if (job->backlog)
        free_backlog(job->backlog);
    else if (fine)
        claim(&job->canvas, job->end, 0);
    if (job->canvas.stream)
        finish_streaming();
    Py_DECREF(job->dtype);
    Py_DECREF(job->out.dtype);
    return fine ? Py_NewRef(Py_None) : NULL;
}

/* Puts a view into the last axes of the output, from `to` on, and cuts off what sticks out. */
static inline bool place(Job *job, PyObject *owner, const View *view, char *to,
                         const Table *starts, npy_intp row)
{
    if (view->dtype != job->dtype) {
        Py_SETREF(job->dtype, (PyArray_Descr *)Py_NewRef(view->dtype));
        if (!choose_cast(job->dtype, job->out.dtype, &job->cast))
            return false;
    }
    Box box;
    npy_intp skipped = 0;
    int rank = 0;
    for (int axis = 0, outer = job->out.rank - view->rank; axis < view->rank; axis++, outer++) {
        int64_t start = cell(starts, row, axis), first = Py_MAX(start, 0), last;
        if (add_overflows(start, view->shape[axis], &last))
            return false;
        last = Py_MIN(last, job->out.shape[outer]);
        if (last <= first)
            return true;
        skipped += (first - start) * view->strides[axis];
        to += first * job->out.strides[outer];
        Axis kept = {last - first, view->strides[axis], job->out.strides[outer]};
        rank = add_axis(box.axes, rank, kept);
    }
    box.from = view->data + skipped;
    box.to = to;
    box.cast = job->cast;
    box.rank = rank;
    if (job->backlog)
        put_off(job->backlog, &box, owner);
    else
        move_box(&job->canvas, &box);
    return true;
}

/* Whether a source's bytes are those of the output: `job->cast` is for its dtype, and is none. */
static inline bool needs_no_cast(const Job *job, const View *view)
{
    return view->dtype == job->dtype && job->cast.to == OTHER && !job->cast.swap;
}

/* Whether a source is laid out just as a row of the output is, so that one copy moves it. */
static inline bool is_like_a_row(const Job *job, const View *view)
{
    for (int axis = 0; axis < view->rank; axis++)
        if (view->shape[axis] != job->out.shape[axis + 1] ||
            view->strides[axis] != job->out.strides[axis + 1])
            return false;
    return needs_no_cast(job, view);
}

/* What `stack` is told about its sources. */
typedef struct {
    npy_intp count;
    Table shapes, starts;
    bool in_corner; /* there are no starts */
    Rows rows;
} Stacking;

static bool stack_list(Job *job, PyObject *list, Stacking how)
{
    /* For a small source, working out a box would take longer than the copy. */
    const npy_intp row_bytes = job->out.strides[0];
    const bool small = how.in_corner && !job->backlog && 0 < row_bytes && row_bytes < STREAM_BYTES;
    bool fine = true;
    for (npy_intp i = 0; fine && i < how.count; i++) {
        const npy_intp row = next_row(&how.rows, i);
        if (row < 0)
            return false;
        char *to = job->out.data + row * row_bytes;
        PyObject *source;
        View view;
        if (!view_item(list, i, how.count, &view, &source) || view.rank != job->out.rank - 1 ||
            !has_shape(&how.shapes, i, view.shape, view.rank)) {
            fine = false;
        } else if (small && is_like_a_row(job, &view)) {
            claim(&job->canvas, to, row_bytes);
            memmove(to, view.data, row_bytes);
            if (!i && !how.shapes.row_stride && !how.rows.given) { /* one shape serves all */
                i += take_alike(list, 1, how.count, &view, to + row_bytes, row_bytes);
                claim(&job->canvas, to, (i + 1) * row_bytes);
            }
        } else {
            fine = place(job, source, &view, to, &how.starts, i);
        }
        Py_XDECREF(source);
    }
    return fine;
}

static bool stack_array(Job *job, PyObject *array, Stacking how)
{
    View all, view;
    if (!view_array(array, &all) || all.rank != job->out.rank || all.shape[0] != how.count)
        return false;
    for (npy_intp i = 0; i < (how.shapes.row_stride ? how.count : Py_MIN(how.count, 1)); i++)
        if (!has_shape(&how.shapes, i, all.shape + 1, all.rank - 1))
            return false;
    if (how.in_corner && !how.rows.given)
        return place(job, array, &all, job->out.data, &how.starts, 0);
    view.dtype = all.dtype;
    view.rank = all.rank - 1;
    memcpy(view.shape, all.shape + 1, view.rank * sizeof(npy_intp));
    memcpy(view.strides, all.strides + 1, view.rank * sizeof(npy_intp));
    for (npy_intp i = 0; i < how.count; i++) {
        const npy_intp row = next_row(&how.rows, i);
        view.data = all.data + i * all.strides[0];
        if (row < 0 ||
            !place(job, array, &view, job->out.data + row * job->out.strides[0], &how.starts, i))
            return false;
    }
    return true;
}

static bool stack_picks(Job *job, PyObject *source, Stacking how)
{
    Picks picks;
    bool fine = open_picks(source, &picks) && picks.count == how.count;
    const bool may_be_runs = how.in_corner && !job->backlog;
    if (fine && !(may_be_runs && copy_picks(&picks, &job->out, &job->canvas, &how.rows))) {
        job->canvas.written = job->out.data; /* start again */
        PyObject *listed = export_picks(source, &picks);
        fine = listed && stack_list(job, listed, how);
        Py_XDECREF(listed);
    }
    close_picks(&picks);
    return fine;
}

PyObject *try_stack(PyObject *const *args)
{
    PyObject *sources = args[1];
    const bool is_array = PyArray_CheckExact(sources);
    Stacking how = {.count = PyObject_Length(sources), .in_corner = args[3] == Py_None};
    how.rows.given = args[6] != Py_None;
    const bool one_box = is_array && how.in_corner && !how.rows.given;
    Job job;
    if (how.count < 0 || args[2] == Py_None ||
        !begin_job(&job, args[0], one_box ? 1 : how.count, args[4], args[5]))
        return NULL;
    how.rows.count = job.out.shape[0];
    const int rank = job.out.rank - 1;
    if (how.count > how.rows.count || !read_table(args[2], how.count, rank, &how.shapes) ||
        !read_table(args[3], how.count, rank, &how.starts) ||
        (how.rows.given && read_list(args[6], &how.rows.table) != how.count))
        return end_job(&job, false);
    if (is_array)
        return end_job(&job, stack_array(&job, sources, how));
    const bool is_listed = count_arrays(sources) >= 0;
    return end_job(&job, (is_listed ? stack_list : stack_picks)(&job, sources, how));
}

/* Copies a small source that is a few plain runs of bytes, as most are, and tells whether it was.
 * For such a one, working out a box would take longer than the copy. */
static inline bool copy_runs(const Job *job, const View *view, char *to, int axis)
{
    const View *out = &job->out;
    const npy_intp runs = axis ? view->shape[0] : 1, bytes = view->shape[axis] * out->strides[axis];
    if (job->backlog || job->canvas.stream || axis > 1 || runs > MAX_RUNS || !bytes ||
        !needs_no_cast(job, view))
        return false;
    for (int k = axis; k < view->rank; k++)
        if (view->strides[k] != out->strides[k])
            return false;
    for (npy_intp run = 0; run < runs; run++)
        memmove(to + run * out->strides[0], view->data + run * view->strides[0], bytes);
    return true;
}

static bool join(Job *job, PyObject *sources, Py_ssize_t count, int axis)
{
    const View *out = &job->out;
    Table starts;
    read_table(Py_None, 0, 0, &starts);
    npy_intp offset = 0;
    bool fine = true;
    for (Py_ssize_t i = 0; fine && i < count; i++) {
        PyObject *source;
        View view;
        fine = view_item(sources, i, count, &view, &source) && view.rank == out->rank;
        for (int k = 0; fine && k < out->rank; k++)
            fine = k == axis ? view.shape[k] <= out->shape[k] - offset
                             : view.shape[k] == out->shape[k];
        if (fine) {
            char *to = out->data + offset * out->strides[axis];
            fine = copy_runs(job, &view, to, axis) || place(job, source, &view, to, &starts, 0);
            offset += view.shape[axis];
        }
        Py_XDECREF(source);
    }
    return fine && offset == out->shape[axis];
}

static bool join_picks(Job *job, PyObject *source, Py_ssize_t count, int axis)
{
    Picks picks;
    bool fine = open_picks(source, &picks) && picks.count == count;
    if (fine && !(!axis && !job->backlog && copy_picks(&picks, &job->out, &job->canvas, NULL))) {
        PyObject *listed = export_picks(source, &picks);
        fine = listed && join(job, listed, count, axis);
        Py_XDECREF(listed);
    }
    close_picks(&picks);
    return fine;
}

PyObject *try_concatenate(PyObject *const *args)
{
    PyObject *sources = args[1];
    if (!PyLong_CheckExact(args[2]))
        return NULL;
    Py_ssize_t count = PyObject_Length(sources), axis = count > 0 ? PyLong_AsSsize_t(args[2]) : 0;
    Job job;
    if (count <= 0 || PyErr_Occurred() || !begin_job(&job, args[0], count, NO_PADDING, args[3]))
        return NULL;
    if (axis < 0)
        axis += job.out.rank;
    if (axis < 0 || axis >= job.out.rank)
        return end_job(&job, false);
    const bool is_listed = count_arrays(sources) >= 0;
    return end_job(&job, (is_listed ? join : join_picks)(&job, sources, count, (int)axis));
}

/* A mask is a stack of boxes that repeat one true byte. */
PyObject *try_mark(PyObject *const *args)
{
    static char truth = 1;
    if (!PyArray_CheckExact(args[1]) || !PyArray_NDIM((PyArrayObject *)args[1]))
        return NULL;
    npy_intp rows = PyObject_Length(args[1]);
    Job job;
    if (!begin_job(&job, args[0], rows, Py_None, args[3]))
        return NULL;
    job.cast = (Cast){OTHER, OTHER, false, 1};
    View view = {.data = &truth, .dtype = job.dtype, .rank = job.out.rank - 1};
    Table shapes, starts;
    bool fine = job.dtype->type_num == NPY_BOOL && rows <= job.out.shape[0] &&
                read_table(args[1], rows, view.rank, &shapes) &&
                read_table(args[2], rows, view.rank, &starts);
    for (npy_intp row = 0; fine && row < rows; row++) {
        for (int axis = 0; axis < view.rank; axis++)
            view.shape[axis] = (npy_intp)cell(&shapes, row, axis);
        fine = place(&job, Py_None, &view, job.out.data + row * job.out.strides[0], &starts, row);
    }
    return end_job(&job, fine);
}
