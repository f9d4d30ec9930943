"""Holds each attempt to send back until the round that asked for it has been stored.

Otherwise a kill could leave a person with an alert that the next start knows nothing of, and never resolves.
"""

from collections.abc import Callable

from pipeline.core.deliver.records import Attempt, UnderWay
from pipeline.notify.sender import Answer, Asked, Sender, Started


class SendAfterCommit:
    def __init__(self, sender: Sender, on_done: Callable[[], None]) -> None:
        self._sender, self._on_done = sender, on_done
        self._asked: list[Attempt] = []
        self._under_way: set[Started] = set()
        self.ended = False  # whether an attempt has ended since the last round

    @property
    def busy(self) -> bool:
        return bool(self._under_way)

    def answer(self, question: Asked) -> Answer:
        if not isinstance(question, Attempt):
            return self._sender.answer(question)
        result = self._sender.result(question)
        if isinstance(result, UnderWay):
            self._asked.append(question)
        return result

    def forget_ended(self) -> None:
        """Called before a round, which then settles the attempts that have ended."""
        before, self._under_way = (
            self._under_way,
            {each for each in self._under_way if not each.done.is_set()},
        )
        self.ended = len(self._under_way) < len(before)

    def start_asked(self) -> None:
        asked, self._asked = self._asked, []
        self._under_way.update(self._sender.start(each, self._on_done) for each in asked)
