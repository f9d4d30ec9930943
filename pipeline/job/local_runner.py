"""The Beam runner for local runs, with one change for speed. Dataflow never gets here."""

from functools import cache
from typing import Any

from apache_beam.runners.direct.direct_runner import BundleBasedDirectRunner
from apache_beam.runners.direct.executor import _ExecutorServiceParallelExecutor as Executor


def local_runner() -> Any:
    """`DirectRunner` chooses this one too for our graph. It is named because the patch is for it alone."""
    _skip_empty_bundles()
    return BundleBasedDirectRunner()


@cache
def _skip_empty_bundles() -> None:
    """The runner runs every later step on each empty output, such as a step's dead letters.

    Those multiply at each branch, which makes the demo ten times slower. They hold back no watermark.
    """
    schedule_consumers = Executor.schedule_consumers

    def schedule_unless_empty(executor: Any, bundle: Any) -> None:
        if bundle.has_elements():
            schedule_consumers(executor, bundle)

    Executor.schedule_consumers = schedule_unless_empty
