"""Elements are lists of records, since Beam's cost is per element and one input can give thousands."""

from collections import Counter
from collections.abc import Iterable, Iterator
from itertools import islice
from typing import Any

import apache_beam as beam
from apache_beam.metrics import Metrics

from pipeline.core.model.alerts import Alert
from pipeline.core.model.dead_letters import DeadLetter
from pipeline.core.model.record import Record

Batch = list[Any]
MAIN, DEAD = "main", "dead_letters"
BATCH_SIZE = 400  # no larger, since Beam pickles a sample of elements to learn their size
NAMESPACE = "hostwatch"


def count(name: str, number: int = 1) -> None:
    if number:
        Metrics.counter(NAMESPACE, name).inc(number)


def emit(step: str, records: Iterable[Record]) -> Iterator[Any]:
    """Batches for the main output, dead letters for theirs, and a counter for each type of record."""
    records = iter(records)
    while batch := list(islice(records, BATCH_SIZE)):
        kinds = Counter(map(type, batch))
        for kind, number in kinds.items():
            count(f"{step}_{(Alert if issubclass(kind, Alert) else kind).__name__.lower()}", number)
        if DeadLetter in kinds:
            yield beam.pvalue.TaggedOutput(DEAD, [each for each in batch if isinstance(each, DeadLetter)])
            batch = [each for each in batch if not isinstance(each, DeadLetter)]
        if batch:
            yield batch
