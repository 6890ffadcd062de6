"""What a user can have stored with a release. These files are never written again.

names.txt lists the classes and functions of anybatch that they name, which must always resolve.
"""

import pickle
from pathlib import Path

FOLDER = Path(__file__).parent


def load(name):
    """Open what format 1 stored under a name."""
    return pickle.loads((FOLDER / f"1-{name}.pickle").read_bytes())
