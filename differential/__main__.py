"""Compare this checkout with an earlier version on generated batches."""

import argparse
import sys
from collections import Counter, defaultdict

from differential.compare import differences
from differential.versions import ROOT, folder_of, running

RELEASE = "63e65d6"
CHUNK = 250  # seeds in one request


def parse_arguments():
    parser = argparse.ArgumentParser(prog="python -m differential", description=__doc__)
    parser.add_argument("--against", default=RELEASE, help="a commit, or a folder as it is")
    parser.add_argument("--count", type=int, default=20_000, help="with 1, the case is shown too")
    parser.add_argument("--seed", type=int, default=0, help="the first; each case has the next")
    return parser.parse_args()


def compare(old, new, seeds):
    """Return the differences, and how often the old version gave a batch or each error."""
    found, results = [], Counter()
    for start in range(0, len(seeds), CHUNK):
        chunk = seeds[start : start + CHUNK]
        old.ask("jobs:outcome", chunk)
        new.ask("jobs:outcome", chunk)
        for seed, before, after in zip(chunk, old.answers(), new.answers(), strict=True):
            results[before["error"]["class"] if "error" in before else "batches"] += 1
            found += differences(seed, before, after)
    other_errors = [one for one in found if one.kind.startswith("error: ")]
    old.ask("jobs:errors_of_parts", [one.seed for one in other_errors])
    for one, errors in zip(other_errors, old.answers(), strict=True):
        one.errors_of_parts = errors
    return found, results


def show(title, groups):
    """Print each group of differences with its count and its first example."""
    print(f"\n{title}: {sum(map(len, groups.values()))}")
    for name, group in groups.items():
        first, seeds = group[0], ", ".join(str(one.seed) for one in group[:5])
        print(f"\n{len(group):>7}  {name}  (seeds {seeds})")
        print(f"         --seed {first.seed} --count 1  {' > '.join(first.where)}".rstrip())
        print(f"         old: {first.old}")
        print(f"         new: {first.new}")


def main():
    arguments = parse_arguments()
    seeds = range(arguments.seed, arguments.seed + arguments.count)
    with folder_of(arguments.against) as folder, running(folder) as old, running(ROOT) as new:
        if len(seeds) == 1:
            old.ask("jobs:text", seeds)
            print(*old.answers())
        found, results = compare(old, new, seeds)
        new.ask("explained:reason_for", found)
        reasons = new.answers()

    explained, unexplained = defaultdict(list), defaultdict(list)
    for difference, reason in zip(found, reasons, strict=True):
        if reason:
            explained[reason].append(difference)
        else:
            unexplained[difference.kind].append(difference)
    counts = ", ".join(f"{count} {name}" for name, count in results.most_common())
    print(f"{len(seeds)} cases against {arguments.against}, which gave {counts}")
    show("Explained differences", explained)
    show("Unexplained differences", unexplained)
    return 1 if unexplained else 0


if __name__ == "__main__":
    sys.exit(main())
