"""Keeps a streaming job running in this process until it is told to stop."""

import logging
import signal
import threading
import time
from pathlib import Path

import apache_beam as beam

from pipeline.core.errors import InputError
from pipeline.job.zone_windows import REFRESH_SECONDS
from pipeline.simulation.publisher import emulator, keep_ticking, topic_of
from pipeline.sources.google_api import Need, call_errors, explain
from pipeline.tables import folder

log = logging.getLogger(__name__)


def run_until_stopped(pipeline: beam.Pipeline, subscription: str, out: Path | None) -> None:
    topic = topic_of(subscription)
    if out:
        folder.prepare(out)
    if emulator():
        keep_ticking(topic)
    for each in (signal.SIGINT, signal.SIGTERM):
        signal.signal(each, signal.default_int_handler)
    # The runner logs a failed bundle's traceback at each retry, and then raises it anyway.
    logging.getLogger("apache_beam.runners").setLevel(logging.CRITICAL)
    result = pipeline.run()
    try:
        log.warning(
            "Watching %s. This runner is only for testing: it forgets everything when it stops."
            " For real alerts from one machine, use hostwatch watch. Ctrl-C ends it.",
            subscription,
        )
        result.wait_until_finish()
    except call_errors() as error:
        need = Need("pubsub", "roles/pubsub.subscriber", subscription)
        raise InputError(f"the job stopped: {explain(error, need)}") from error
    except KeyboardInterrupt:
        log.warning("Stopping. Open incidents are forgotten.")
        time.sleep(REFRESH_SECONDS + 1)  # for the rows that are on their way
        # The runner finishes its pull first, which on an idle subscription takes 30 s.
        stopping = threading.Thread(target=result.cancel, daemon=True)
        stopping.start()
        stopping.join(timeout=2)
