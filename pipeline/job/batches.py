"""Elements are lists of records, since Beam's cost is per element and one input can give thousands."""

from collections import Counter
from collections.abc import Iterable, Iterator
from typing import Any

import apache_beam as beam
from apache_beam.metrics import Metrics

from pipeline.core.deliver.records import Delivered
from pipeline.core.model.alerts import Alert
from pipeline.core.model.dead_letters import DeadLetter
from pipeline.core.model.messages import Message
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
    for batch in _batches(records):
        kinds = Counter(map(type, batch))
        for kind, number in kinds.items():
            count(f"{step}_{(Alert if issubclass(kind, Alert) else kind).__name__.lower()}", number)
        if DeadLetter in kinds:
            yield beam.pvalue.TaggedOutput(DEAD, [each for each in batch if isinstance(each, DeadLetter)])
            batch = [each for each in batch if not isinstance(each, DeadLetter)]
        if batch:
            yield batch


def only(batch: Batch, kind: type) -> Iterator[Batch]:
    if kept := [each for each in batch if isinstance(each, kind)]:
        yield kept


def _batches(records: Iterable[Record]) -> Iterator[Batch]:
    """A message counts once for each of its VMs, so that those of a storm cannot add up to a huge element."""
    batch, size = list[Record](), 0
    for record in records:
        batch.append(record)
        message = record.message if isinstance(record, Delivered) else record
        size += max(message.vm_count, 1) if isinstance(message, Message) else 1
        if size >= BATCH_SIZE:
            yield batch
            batch, size = [], 0
    if batch:
        yield batch
