/* Writing runs of bytes into the output: padding, and stores that bypass the cache. */
#include "vector.h"

enum {
    LANES = 4,         /* a processor fetches ahead in several places at once */
    LANE_BYTES = 4096, /* but only within a page */
    PREFETCH_BYTES = 1024,
};

/* From this size on, an output and its first read gain together by streaming. AMD's last cache
 * takes writes faster than its memory does, so there an output must first crowd that cache. */
enum { STREAM_OUTPUT_BYTES = 4 << 20, AMD_STREAM_OUTPUT_BYTES = 16 << 20 };
/* What one lane writes before the next has its turn. AMD's stores are slow if lanes alternate. */
enum { BURST_BYTES = CACHE_LINE, AMD_BURST_BYTES = 512 };

bool streams_as_amd;

PyObject *try_stream_as_amd(PyObject *const *args)
{
    streams_as_amd = args[0] == Py_True;
    return Py_NewRef(Py_None);
}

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

#if X86
/* Streams whole cache lines in several lanes side by side. Returns the bytes that it has done. */
VECTORIZED SPECIALIZED npy_intp stream_bursts(char *to, const char *from, npy_intp bytes, int burst)
{
    const npy_intp lane = bytes / (LANES * burst) * burst;
    for (npy_intp done = 0; done < lane; done += burst)
        for (npy_intp first = done; first < LANES * lane; first += lane)
            for (npy_intp at = first; at < first + burst; at += CACHE_LINE) {
                _mm_prefetch((const char *)((uintptr_t)from + at + PREFETCH_BYTES), _MM_HINT_T1);
                for (npy_intp k = at; k < at + CACHE_LINE; k += VECTOR_BYTES)
                    _mm256_stream_si256((void *)(to + k), load_vector(from + k));
            }
    return LANES * lane;
}

VECTORIZED static npy_intp stream_lanes(char *to, const char *from, npy_intp bytes)
{
    return streams_as_amd ? stream_bursts(to, from, bytes, AMD_BURST_BYTES)
                          : stream_bursts(to, from, bytes, BURST_BYTES);
}
#endif

/* `bytes` must reach the end of the first cache line. */
void stream_bytes(char *to, const char *from, npy_intp bytes)
{
    npy_intp done = bytes_to_next_line(to);
    memmove(to, from, done);
#if X86
    if (has_vectors && bytes >= LANES * LANE_BYTES)
        done += stream_lanes(to + done, from + done, bytes - done);
#endif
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

bool is_worth_streaming(npy_intp output_bytes)
{
    return X86 && output_bytes >= (streams_as_amd ? AMD_STREAM_OUTPUT_BYTES : STREAM_OUTPUT_BYTES);
}

/* Must come before another thread reads what this one has streamed. */
void finish_streaming(void)
{
#if X86
    _mm_sfence();
#endif
}
