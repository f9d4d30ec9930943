"""What hostwatch could not use or deliver. It is kept as a row, so that nothing is lost."""

import base64
import traceback

import msgspec

from pipeline.core.model.record import Record

MAX_PAYLOAD = 64 * 1024


class DeadLetter(Record, frozen=True, tag="dead_letter"):
    step: str
    reason: str
    source: str
    payload: str


def bug_letter(step: str, error: Exception, subject: Record | None, outcome: str) -> DeadLetter:
    """For a bug in hostwatch. The reason's first line names the error, and the rest is its traceback."""
    frames = "".join(traceback.format_tb(error.__traceback__, limit=-20))
    reason = f"{error!r:.500}; {outcome}\n{frames}"
    return DeadLetter(
        step, reason, "a fault in hostwatch", msgspec.json.encode(subject).decode()[:MAX_PAYLOAD]
    )


def undecodable_letter(step: str, source: str, cause: object, data: bytes) -> DeadLetter:
    """For bytes that another release wrote, as after a rollback. The payload has them in base64."""
    reason = f"this release cannot decode it: {cause}"
    return DeadLetter(step, reason, source, base64.b64encode(data).decode()[:MAX_PAYLOAD])
