"""Sources with each kind of state, for the tests of resuming."""

import json


def through_json(state):
    return json.loads(json.dumps(state))


class Cursor:
    """An iterator with torch's methods. It hands out, and takes over, the dict that it changes."""

    def __init__(self, items):
        self.items, self.state = items, {"at": 0}
        self.reads = self.saves = 0

    def __iter__(self):
        return self

    def __next__(self):
        if self.state["at"] == len(self.items):
            raise StopIteration
        self.state["at"] += 1
        self.reads += 1
        return self.items[self.state["at"] - 1]

    def state_dict(self):
        self.saves += 1
        return self.state

    def load_state_dict(self, state):
        self.state = state


class GrainCursor:
    """An iterator with Grain's methods."""

    def __init__(self, items):
        self.cursor = Cursor(items)
        self.get_state, self.set_state = self.cursor.state_dict, self.cursor.load_state_dict

    def __iter__(self):
        return self

    def __next__(self):
        return next(self.cursor)


class Dataset:
    """An iterable whose state takes effect on the next pass, and is stale until that is read."""

    def __init__(self, items):
        self.items, self.at, self.start = items, 0, 0

    def __iter__(self):
        start, self.start = self.start, 0
        return self._read(start)

    def _read(self, start):
        for at in range(start, len(self.items)):
            self.at = at + 1
            yield self.items[at]

    def state_dict(self):
        return {"at": self.at}

    def load_state_dict(self, state):
        self.start = state["at"]


class Epochs:
    """An iterable that holds the order, while its iterator holds the place."""

    def __init__(self, items, backwards=False):
        self.items, self.backwards = items, backwards

    def __iter__(self):
        return Cursor(self.items[::-1] if self.backwards else self.items)

    def state_dict(self):
        return {"backwards": self.backwards}

    def load_state_dict(self, state):
        self.backwards = state["backwards"]


SOURCES = [list, iter, Cursor, GrainCursor, Dataset, Epochs]
