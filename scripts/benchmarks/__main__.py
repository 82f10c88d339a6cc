import argparse
import sys
from pathlib import Path

from benchmarks import (
    confinement,
    console,
    crowd,
    gateway,
    landing,
    operations,
    postgres,
    queue,
    ranking,
    review,
    seal,
    skills,
    soak,
    spend,
    team,
)
from benchmarks.goals import Goals

SUITES = {
    "gateway": gateway.measure,
    "queue": queue.measure,
    "confinement": confinement.measure,
    "seal": seal.measure,
    "landing": landing.measure,
    "crowd": crowd.measure,
    "skills": skills.measure,
    "spend": spend.measure,
    "console": console.measure,
    "review": review.measure,
    "team": team.measure,
    "postgres": postgres.measure,
}

parser = argparse.ArgumentParser(prog="scripts/bench")
parser.add_argument("--rounds", type=int, default=5)
parser.add_argument("--ranking", type=Path, metavar="FOLDER", help="only score the skill search on this labelled set")
parser.add_argument("--operations", action="store_true", help="only time every operation through each interface")
parser.add_argument("--soak", type=float, metavar="MINUTES", help="only run mixed traffic for this long")
parser.add_argument("suites", nargs="*", metavar="SUITE", help=f"any of {', '.join(SUITES)}; all by default")
options = parser.parse_args()
if not set(options.suites) <= set(SUITES):
    parser.error(f"the suites are {', '.join(SUITES)}")

if options.ranking:
    print(ranking.report(options.ranking))
elif options.operations:
    print(operations.report())
elif options.soak:
    print(soak.report(options.soak))
else:
    goals = Goals()
    for number in range(1, options.rounds + 1):
        print(f"Round {number} of {options.rounds}", file=sys.stderr)
        for name in options.suites or SUITES:
            SUITES[name](goals)
    print(goals.table())
