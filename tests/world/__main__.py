import gc
import sys
from collections import Counter

import tests.conftest  # noqa: F401 - keeps this process on loopback
from tests.world.judge import Violation
from tests.world.world import run

gc.set_threshold(100_000)
first, seeds, days = (*map(int, sys.argv[1:]), 20)[:3]
totals, failed = Counter(), []
for seed in range(first, first + seeds):
    try:
        totals.update(run(seed, days))
    except Violation as violation:
        failed.append(seed)
        print(violation, end="\n\n", flush=True)
print(", ".join(f"{count:,.0f} {name}" for name, count in sorted(totals.items())))
sys.exit(f"violations with the seeds {failed}" if failed else 0)
