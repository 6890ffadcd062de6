"""All that carries a batch out of a loader's worker.

The loader pickles a batch on a thread of its own, after the call has returned. anybatch takes part
in that through stand-ins alone: arrays of its own subclasses, which it tells pickle how to send.

    stand_ins   the batch's arrays in a worker, which become the target's in the parent
    recipes     the same for kept arrays and functions' results, which arrive as they were
    rehearsal   a trial copy of a value, which finds its arrays and shows that it will arrive
    boundary    the checks that emit calls, and their errors
    transport   an array's values, as a pickle or as a ticket
    shared      the worker's recycled memory, which the parent reaches by `memfd` or `stream`
"""
