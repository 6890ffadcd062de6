/* Writing runs of bytes into the output: padding, and stores that bypass the cache. */
#include "kernel.h"

/* `item` is NULL for zeros. Returns false if it is too long to repeat. */
bool set_filler(Canvas *canvas, const char *item)
{
    npy_intp size = canvas->itemsize, room = sizeof canvas->pattern;
    canvas->period = 1;
    canvas->pattern[0] = item ? item[0] : 0;
    if (!item || !memcmp(item, item + 1, size - 1))
        return true;
    if (size > room)
        return false;
    canvas->period = room - room % size;
    memcpy(canvas->pattern, item, size);
    for (; size < room; size *= 2)
        memcpy(canvas->pattern + size, canvas->pattern, Py_MIN(size, room - size));
    return true;
}

/* An ordinary store first reads the cache line that it is about to overwrite; this one doesn't. */
static inline void stream_line(char *to, const char *from)
{
#if X86
    for (int k = 0; k < CACHE_LINE; k += 16)
        _mm_stream_si128((void *)(to + k), _mm_loadu_si128((const void *)(from + k)));
#else
    memcpy(to, from, CACHE_LINE);
#endif
}

/* 0 at the start of a cache line. */
static inline npy_intp bytes_to_next_line(const char *address)
{
    return (CACHE_LINE - (uintptr_t)address) % CACHE_LINE;
}

/* `bytes` must reach the end of the first cache line. */
void stream_bytes(char *to, const char *from, npy_intp bytes)
{
    npy_intp done = bytes_to_next_line(to);
    memmove(to, from, done);
    for (; done + CACHE_LINE <= bytes; done += CACHE_LINE)
        stream_line(to + done, from + done);
    memmove(to + done, from + done, bytes - done);
}

static void repeat_filler(const Canvas *canvas, char *to, npy_intp bytes)
{
    if (canvas->period == 1)
        memset(to, canvas->pattern[0], bytes);
    else
        for (npy_intp done = 0; done < bytes; done += canvas->period)
            memcpy(to + done, canvas->pattern, Py_MIN(bytes - done, canvas->period));
}

void pad_gap(const Canvas *canvas, char *gap, const char *end)
{
    /* Streaming repeats one cache line, which must begin with an item and hold whole ones. */
    if (canvas->stream && end - gap >= STREAM_BYTES && CACHE_LINE % canvas->itemsize == 0 &&
        (uintptr_t)gap % canvas->itemsize == 0) {
        char line[CACHE_LINE];
        npy_intp head = bytes_to_next_line(gap);
        repeat_filler(canvas, line, CACHE_LINE);
        memcpy(gap, line, head);
        for (gap += head; end - gap >= CACHE_LINE; gap += CACHE_LINE)
            stream_line(gap, line);
    }
    repeat_filler(canvas, gap, end - gap);
}

void finish_canvas(Canvas *canvas, char *end)
{
    claim(canvas, end, 0);
#if X86
    if (canvas->stream)
        _mm_sfence();
#endif
}
