/* The threads that help with a large batch. They never touch Python, and sleep between calls.
 *
 * CPython's own locks serve as semaphores, since they are the same on every platform. */
#include "kernel.h"

#include <fenv.h>

enum {
    MAX_HELPERS = 63,
    TRIES_BEFORE_SLEEP = 4000, /* to be woken takes about as long as a helper's last share */
};

typedef struct {
    PyThread_type_lock called, done; /* each is released to say so */
} Helper;

static struct {
    PyThread_type_lock in_use; /* guards all the rest */
    PyThread_type_lock turn;
    Helper helpers[MAX_HELPERS];
    int size;
    Task task;
    void *work;
    fenv_t rounding; /* the caller's: a cast must not depend on the thread that does it */
} crew;

/* Starts over with no threads, as a forked child must. The old locks may be held for ever. */
bool reset_crew(void)
{
    PyThread_type_lock in_use = PyThread_allocate_lock(), turn = PyThread_allocate_lock();
    if (!in_use || !turn) {
        PyErr_NoMemory();
        return false;
    }
    crew.in_use = in_use;
    crew.turn = turn;
    crew.size = 0;
    return true;
}

PyObject *try_forget_threads(PyObject *const *Py_UNUSED(args))
{
    return reset_crew() ? Py_NewRef(Py_None) : NULL;
}

static void help(void *argument)
{
    const Helper *helper = argument;
    for (;;) {
        PyThread_acquire_lock(helper->called, WAIT_LOCK);
        fesetenv(&crew.rounding);
        crew.task(crew.work, crew.turn);
        PyThread_release_lock(helper->done);
    }
}

static PyThread_type_lock held_lock(void)
{
    PyThread_type_lock lock = PyThread_allocate_lock();
    if (lock)
        PyThread_acquire_lock(lock, WAIT_LOCK);
    return lock;
}

/* Returns false if the system has no thread to spare. */
static bool add_helper(void)
{
    Helper *helper = &crew.helpers[crew.size];
    *helper = (Helper){held_lock(), held_lock()};
    if (helper->called && helper->done &&
        PyThread_start_new_thread(help, helper) != PYTHREAD_INVALID_THREAD_ID) {
        crew.size++;
        return true;
    }
    if (helper->called)
        PyThread_free_lock(helper->called);
    if (helper->done)
        PyThread_free_lock(helper->done);
    return false;
}

/* Takes a lock that will soon be free. */
void wait_for(PyThread_type_lock lock)
{
    for (int tries = 0; tries < TRIES_BEFORE_SLEEP; tries++)
        if (PyThread_acquire_lock(lock, NOWAIT_LOCK))
            return;
    PyThread_acquire_lock(lock, WAIT_LOCK);
}

/* Runs a task on this thread and up to `threads` - 1 others, until all return. While another call
 * has the crew, this thread works alone. It needs no GIL. */
void work_together(Task task, void *work, Py_ssize_t threads)
{
    int helpers = (int)Py_MIN(threads - 1, MAX_HELPERS);
    if (helpers <= 0 || !PyThread_acquire_lock(crew.in_use, NOWAIT_LOCK)) {
        task(work, NULL);
        return;
    }
    while (crew.size < helpers)
        if (!add_helper())
            helpers = crew.size;
    crew.task = task;
    crew.work = work;
    fegetenv(&crew.rounding);

    for (int k = 0; k < helpers; k++)
        PyThread_release_lock(crew.helpers[k].called);
    task(work, crew.turn);
    /* A helper that found no free core in time is not waited for: its call is taken back. */
    for (int k = 0; k < helpers; k++)
        if (!PyThread_acquire_lock(crew.helpers[k].called, NOWAIT_LOCK))
            wait_for(crew.helpers[k].done);
    PyThread_release_lock(crew.in_use);
}
