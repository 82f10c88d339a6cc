import argparse
import sys
from collections import Counter

import uvloop

from tests.simulation.world import World

parser = argparse.ArgumentParser(prog="scripts/simulate", description="A seed that fails fails again, in the same way.")
parser.add_argument("count", type=int, help="how many seeds")
parser.add_argument("--first", type=int, default=0)
options = parser.parse_args()

happened = Counter()
for seed in range(options.first, options.first + options.count):
    world = World(seed)
    try:
        happened.update(uvloop.run(world.run()))
    except Exception:
        print(*world.history, f"Seed {seed} fails.", sep="\n", file=sys.stderr)
        raise
for (what, outcome), count in sorted(happened.items()):
    print(f"{count:>9,}  {what}: {outcome}")
print(f"{options.count:,} seeds kept the invariants.")
