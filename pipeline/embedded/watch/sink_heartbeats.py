"""Follows the heartbeats that Terraform sends through each log sink, once a minute.

They take the path that a host event takes, so they are the only evidence that a quiet subscription works.
"""

from datetime import datetime, timedelta

from pipeline.core.model.coverage import Coverage

MAX_GAP = timedelta(minutes=3)  # one or two may be late or missing, with no entry lost
_FORGET_AFTER = timedelta(days=1)  # a sink that is silent while others beat may have been removed on purpose


class SinkHeartbeats:
    def __init__(self, last: dict[str, datetime]) -> None:
        self.last = dict(last)  # by the project, folder or organization that the sink is in
        self._waiting: list[tuple[datetime, str]] = []
        self._spans: list[Coverage] = []

    def note(self, sink: str, published: datetime) -> None:
        self._waiting.append((published, sink))

    def caught_up(self) -> None:
        """A backlog comes in any order, so its heartbeats are looked at only once it has ended."""
        waiting, self._waiting = sorted(self._waiting), []
        for time, sink in waiting:
            before = min(self.last.values(), default=time)
            self.last = {name: at for name, at in self.last.items() if time - at < _FORGET_AFTER}
            self.last[sink] = max(time, self.last.get(sink, time))
            proved = min(self.last.values())
            if before < proved and time - before <= MAX_GAP:
                if self._spans and self._spans[-1].end == before:
                    before = self._spans.pop().start
                self._spans.append(Coverage(before, proved, "watch"))

    def take_coverage(self) -> list[Coverage]:
        """The time for which every sink was beating."""
        spans, self._spans = self._spans, []
        return spans

    def last_for(self, project: str) -> datetime | None:
        return self.last.get(f"projects/{project}") or max(self.last.values(), default=None)
