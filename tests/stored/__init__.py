"""What a user can have stored with a release. These files are never written again.

Those named 1-* are from commit 63e65d6, and those named 2-* from commit 544b25b.
names.txt lists the classes and functions of anybatch that they name, which must always resolve.
"""

import json
import pickle
from pathlib import Path

FOLDER = Path(__file__).parent
RELEASES = [1, 2]


def load(release, name):
    """Open what a release stored under a name, as a pickle or as JSON."""
    (path,) = FOLDER.glob(f"{release}-{name}.*")
    return (json if path.suffix == ".json" else pickle).loads(path.read_bytes())
