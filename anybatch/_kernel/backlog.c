/* Copies that are put off, to be cut into pieces that threads share: `carry_out`. */
#include "kernel.h"

enum {
    SHARE_BYTES = 256 << 10,    /* of output, which a thread takes at a time */
    CUT_ACROSS_BYTES = 2 << 20, /* for a smaller box, to pad apart costs more than it gains */
    LEAST_BYTES = 64 << 10,     /* a smaller output is written sooner than it is put off */
    LONG_AXIS = 16,
};

static const char capsule_name[] = "anybatch.backlog";

/* What one thread does in one go. No two pieces write the same byte. */
typedef struct {
    Box box;
    char *written;   /* where its padding starts, or NULL if it has none */
    npy_intp bytes;  /* about how many it writes */
    PyObject *owner; /* of the source's memory; NULL to only pad, up to the box and in its gaps */
} Piece;

/* All that remains to be done for one output. */
struct Backlog {
    PyObject *out;
    Canvas canvas; /* `written` is where the padding of the next piece will start */
    npy_intp bytes;
    Py_ssize_t count;
    Piece pieces[];
};

/* Making one */

/* Returns NULL, with no exception, if the sources had better be moved at once. */
Backlog *new_backlog(PyObject *out, const Canvas *canvas, npy_intp bytes, Py_ssize_t sources)
{
    /* With many small sources the pieces would rival the output in size, and little would be won:
     * viewing them, which needs the GIL, is then much of the work. */
    if (bytes < LEAST_BYTES || sources > bytes / (10 * (npy_intp)sizeof(Piece)))
        return NULL;
    /* Each source, and the end, may take a piece that is not paid for by a share of bytes. */
    size_t room = (size_t)sources + 1 + 2 * (size_t)(bytes / SHARE_BYTES);
    Backlog *backlog = PyMem_Malloc(sizeof(Backlog) + room * sizeof(Piece));
    if (backlog) {
        backlog->out = Py_NewRef(out);
        backlog->canvas = *canvas;
        backlog->bytes = bytes;
        backlog->count = 0;
    }
    return backlog;
}

void free_backlog(Backlog *backlog)
{
    for (Py_ssize_t i = 0; i < backlog->count; i++)
        Py_XDECREF(backlog->pieces[i].owner);
    Py_DECREF(backlog->out);
    PyMem_Free(backlog);
}

static npy_intp bytes_in(const Box *box, npy_intp itemsize)
{
    npy_intp bytes = itemsize;
    for (int k = 0; k < box->rank; k++)
        bytes *= box->axes[k].size;
    return bytes;
}

static char *end_of(const Box *box, npy_intp itemsize)
{
    char *last = box->to;
    for (int k = 0; k < box->rank; k++)
        last += (box->axes[k].size - 1) * box->axes[k].to;
    return last + itemsize;
}

/* Adds a piece. With `end`, it pads all from the last such piece to there that the box leaves. */
static void add_piece(Backlog *backlog, const Box *box, PyObject *owner, char *end)
{
    Canvas *canvas = &backlog->canvas;
    Piece *piece = &backlog->pieces[backlog->count++];
    piece->box = *box;
    piece->owner = Py_XNewRef(owner);
    piece->written = end ? canvas->written : NULL;
    piece->bytes = piece->written ? end - piece->written : bytes_in(box, canvas->itemsize);
    if (piece->written)
        canvas->written = end;
}

static void add_gap(Backlog *backlog, char *end)
{
    add_piece(backlog, &(Box){.to = end}, NULL, end);
}

/* Pads in pieces of their own until less than two shares remain before `end`. */
static void add_long_gap(Backlog *backlog, const char *end)
{
    const Canvas *canvas = &backlog->canvas;
    npy_intp share = SHARE_BYTES - 1 + canvas->itemsize;
    share -= share % canvas->itemsize;
    while (canvas->written && (end - canvas->written) / 2 >= share)
        add_gap(backlog, canvas->written + share);
}

/* Returns the first long axis that the source's lines don't run along, or else the longest. */
static int axis_to_cut(const Box *box)
{
    int densest = box->rank - 1, longest = 0;
    for (int k = 0; k < box->rank; k++) {
        if (box->axes[k].from && Py_ABS(box->axes[k].from) < Py_ABS(box->axes[densest].from))
            densest = k;
        if (box->axes[k].size > box->axes[longest].size)
            longest = k;
    }
    for (int k = 0; k < box->rank; k++)
        if (k != densest && box->axes[k].size >= LONG_AXIS)
            return k;
    return longest;
}

/* Adds a box in slices of at least a share, but for the last. */
static void add_slices(Backlog *backlog, const Box *box, PyObject *owner, int axis)
{
    const npy_intp itemsize = backlog->canvas.itemsize;
    const Axis whole = box->axes[axis];
    npy_intp step = 1 + (SHARE_BYTES - 1) / (bytes_in(box, itemsize) / whole.size);
    /* Lines that are cut, in the output or in the source, stay as long as a tile's. */
    if (whole.to == itemsize || Py_ABS(whole.from) == box->cast.itemsize)
        step += (TILE_LINES - step % TILE_LINES) % TILE_LINES;
    /* Only slices of the first axis follow each other in the output, and so can pad as they go. */
    if (axis && backlog->canvas.written)
        add_piece(backlog, box, NULL, end_of(box, itemsize));
    for (npy_intp first = 0; first < whole.size; first += step) {
        Box slice = *box;
        slice.from += first * whole.from;
        slice.to += first * whole.to;
        slice.axes[axis].size = Py_MIN(step, whole.size - first);
        add_piece(backlog, &slice, owner, axis ? NULL : end_of(&slice, itemsize));
    }
}

/* As for a canvas, boxes must come in the order of their addresses if there is padding. */
void put_off(Backlog *backlog, const Box *box, PyObject *owner)
{
    const npy_intp itemsize = backlog->canvas.itemsize, bytes = bytes_in(box, itemsize);
    add_long_gap(backlog, box->to);
    if (box->rank && bytes >= 2 * SHARE_BYTES) {
        int axis = axis_to_cut(box);
        if (!axis || bytes >= CUT_ACROSS_BYTES) {
            add_slices(backlog, box, owner, axis);
            return;
        }
    }
    add_piece(backlog, box, owner, end_of(box, itemsize));
}

static void drop_capsule(PyObject *capsule)
{
    free_backlog(PyCapsule_GetPointer(capsule, capsule_name));
}

/* Ends a backlog at the output's `end`, and returns a capsule that owns it. */
PyObject *close_backlog(Backlog *backlog, char *end)
{
    add_long_gap(backlog, end);
    if (backlog->canvas.written)
        add_gap(backlog, end);
    PyObject *capsule = PyCapsule_New(backlog, capsule_name, drop_capsule);
    if (!capsule)
        free_backlog(backlog);
    return capsule;
}

/* Carrying them out */

typedef struct {
    const Backlog **backlog, **end; /* those that have pieces left */
    Py_ssize_t next;                /* in the first of them */
    bool stream;
} Work;

typedef struct {
    const Backlog *backlog; /* NULL when no work is left */
    Py_ssize_t first, end;
} Share;

static Share take_share(Work *work, PyThread_type_lock turn)
{
    Share share = {NULL, 0, 0};
    if (turn)
        wait_for(turn);
    if (work->backlog < work->end) {
        share = (Share){*work->backlog, work->next, work->next};
        for (npy_intp bytes = 0; bytes < SHARE_BYTES && share.end < share.backlog->count;)
            bytes += share.backlog->pieces[share.end++].bytes;
        work->next = share.end;
        if (share.end == share.backlog->count) {
            work->backlog++;
            work->next = 0;
        }
    }
    if (turn)
        PyThread_release_lock(turn);
    return share;
}

static void do_shares(void *argument, PyThread_type_lock turn)
{
    Work *work = argument;
    for (Share share; (share = take_share(work, turn)).backlog;) {
        Canvas canvas = share.backlog->canvas;
        canvas.stream = work->stream;
        for (Py_ssize_t i = share.first; i < share.end; i++) {
            const Piece *piece = &share.backlog->pieces[i];
            Box box = piece->box;
            if (i + 1 < share.end && piece[1].owner)
                foresee_box(&piece[1].box);
            canvas.written = piece->written;
            if (piece->owner)
                move_box(&canvas, &box);
            else
                pad_around(&canvas, &box);
        }
    }
    finish_streaming();
}

/* Does all that a tuple of capsules holds. Returns false, with an exception, if it can't. */
bool carry_out_all(PyObject *capsules, Py_ssize_t threads)
{
    Py_ssize_t count = PyTuple_GET_SIZE(capsules);
    const Backlog **backlogs = PyMem_New(const Backlog *, count);
    bool fine = backlogs || PyErr_NoMemory();
    npy_intp bytes = 0;
    for (Py_ssize_t i = 0; fine && i < count; i++) {
        backlogs[i] = PyCapsule_GetPointer(PyTuple_GET_ITEM(capsules, i), capsule_name);
        fine = backlogs[i];
        bytes += fine ? backlogs[i]->bytes : 0;
    }
    if (fine && count) {
        Work work = {backlogs, backlogs + count, 0, is_worth_streaming(bytes)};
        PyThreadState *thread = bytes >= UNLOCK_BYTES ? PyEval_SaveThread() : NULL;
        /* Less than a share is done before another thread has woken. */
        work_together(do_shares, &work, Py_MIN(threads, bytes / SHARE_BYTES));
        if (thread)
            PyEval_RestoreThread(thread);
    }
    PyMem_Free(backlogs);
    return fine;
}

PyObject *try_carry_out(PyObject *const *args)
{
    if (!PyList_CheckExact(args[0]) || !PyLong_CheckExact(args[1]))
        return NULL;
    Py_ssize_t threads = PyNumber_AsSsize_t(args[1], NULL);
    PyObject *capsules = PyList_AsTuple(args[0]);
    bool done = capsules && carry_out_all(capsules, threads) &&
                PyList_SetSlice(args[0], 0, PyTuple_GET_SIZE(capsules), NULL) == 0;
    Py_XDECREF(capsules);
    return done ? Py_NewRef(Py_None) : NULL;
}
