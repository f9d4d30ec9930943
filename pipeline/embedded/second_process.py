"""Hands each round's records to a second process, which works on them while this one runs the next round."""

import gc
import multiprocessing
import signal
from collections import Counter, deque
from collections.abc import Callable, Iterator
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import contextmanager, suppress
from itertools import groupby
from multiprocessing.connection import Connection
from typing import Any

import msgspec

from pipeline.core.errors import InputError
from pipeline.core.model.record import Record
from pipeline.embedded.stage import Round

Consumer = Callable[[list[Record], Round], None]

_MAX_ROUNDS_AHEAD = 4  # rounds differ in how much they ask of each process


@contextmanager
def second_process(start: Callable[[Counter[str]], Consumer], counters: Counter[str]) -> Iterator[Consumer]:
    """Acts as `start(counters)` would here. Its work is done and counted when the block ends."""
    # Spawned, since forking is unsafe once gRPC or the progress bar has started a thread.
    context = multiprocessing.get_context("spawn")
    ours, theirs = context.Pipe()
    process = context.Process(target=_serve, args=(start, theirs))
    process.start()
    theirs.close()
    sender, sending = ThreadPoolExecutor(1), deque[Future[None]]()

    def send(records: list[Record], round: Round) -> None:
        # MessagePack takes a fraction of pickle's time, but has to be told each record's type.
        runs = [(kind, msgspec.msgpack.encode(list(run))) for kind, run in groupby(records, type)]
        sending.append(sender.submit(ours.send, (runs, round)))
        if len(sending) > _MAX_ROUNDS_AHEAD:
            sending.popleft().result()

    try:
        with suppress(ConnectionError):  # it has stopped early, and its reply says why
            yield send
            for each in (*sending, sender.submit(ours.send, None)):
                each.result()
        try:
            reply = ours.recv()
        except (EOFError, ConnectionError):
            raise InputError(
                "the process that writes the tables has died, perhaps for lack of memory"
            ) from None
        if isinstance(reply, InputError):
            raise reply
        counters.update(reply)
    finally:
        process.terminate()
        process.join()
        sender.shutdown(cancel_futures=True)
        ours.close()


def _serve(start: Callable[[Counter[str]], Consumer], pipe: Connection) -> None:
    signal.signal(signal.SIGINT, signal.SIG_IGN)  # the first process decides what Ctrl-C does
    gc.set_threshold(1_000_000)
    counters = Counter[str]()
    with suppress(EOFError, ConnectionError):  # the first process was killed
        try:
            consume = start(counters)
            for runs, round in iter(pipe.recv, None):
                consume([record for kind, data in runs for record in _decode(kind, data)], round)
        except InputError as error:
            pipe.send(error)
        else:
            pipe.send(counters)


def _decode(kind: Any, data: bytes) -> list[Record]:
    return msgspec.msgpack.decode(data, type=list[kind])
