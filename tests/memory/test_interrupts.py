"""Ctrl-C is never swallowed. Python drops it in a finalizer, so none may run when a batch goes."""

import gc
import sys
from functools import partial

import numpy as np
import pytest

import anybatch as ab
from anybatch._workers.shared import ROUTES
from tests.support import loader, run_python
from tests.workers.routes import take_route

LARGE = [np.ones(1 << 18)]


def python_calls_in(clear):
    calls = []
    gc.disable()  # a collection that fell due here would run other libraries' callbacks
    sys.setprofile(lambda frame, event, _: event == "call" and calls.append(frame.f_code))
    clear()
    sys.setprofile(None)
    gc.enable()
    return calls


def test_no_python_runs_when_a_batch_or_its_batcher_goes():
    batcher = ab.Batcher()
    held = [batcher, *(batcher(LARGE) for _ in range(8)), ab.batch(LARGE)]
    del batcher
    assert python_calls_in(held.clear) == []


@pytest.mark.skipif(sys.platform != "linux", reason="only Linux has all the routes")
@pytest.mark.filterwarnings("ignore:.*fork")
@pytest.mark.parametrize("route", ROUTES)
def test_no_python_runs_when_a_workers_batch_goes(route):
    held = list(loader(LARGE, ab.Batcher(), worker_init_fn=partial(take_route, route)))
    assert python_calls_in(held.clear) == []


@pytest.mark.skipif(sys.platform == "win32", reason="needs an interval timer")
def test_every_interrupt_is_raised():
    code = """
import signal, time
import numpy as np
import anybatch as ab

# Not inline: Python 3.13.0 leaves the jump back of a `while` outside the `try` around it.
def batch_until_the_alarm():
    while signal.getitimer(signal.ITIMER_REAL)[0]:
        batcher(samples)

batcher, samples, raised = ab.Batcher(), [np.ones(1 << 14)], 0
signal.signal(signal.SIGALRM, signal.default_int_handler)
for attempt in range(300):
    held = [batcher(samples) for _ in range(20)]
    try:
        signal.setitimer(signal.ITIMER_REAL, 1e-6 * (1 + attempt))
        held.clear()
        batch_until_the_alarm()
        time.sleep(0.2)  # a signal that is still on its way ends this
    except KeyboardInterrupt:
        raised += 1
print(raised)
"""
    done = run_python(code)
    assert (done.stdout, done.stderr) == ("300\n", "")
