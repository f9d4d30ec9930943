"""What Slack's refusals mean, for the webhook and the bot alike."""

import re
from collections.abc import Iterable

import msgspec

from pipeline.core.model.messages import Outcome, Result, Send
from pipeline.notify.channels import errors
from pipeline.notify.secrets import Secrets

SERVICE = "Slack"

AS_TEXT = "as-text"  # in Send.progress: Slack refused this revision's blocks

_TRANSIENT = {
    "ratelimited",
    "rate_limited",
    "message_limit_exceeded",
    "service_unavailable",
    "request_timeout",
    "team_added_to_org",
    "org_login_required",
    "internal_error",
    "fatal_error",
    "rollup_error",
    "update_failed",
    "external_channel_migrating",
}
_BAD_BLOCKS = {"invalid_blocks", "invalid_blocks_format", "msg_blocks_too_long", "invalid_payload"}
_ADVICE = {
    "not_in_channel": "invite the app to the channel",
    "channel_not_found": "check the name, and invite the app if the channel is private",
    "missing_scope": "the token needs chat:write",
}


def error_code(said: object, secrets: Secrets) -> str:
    """Slack's codes are single words. Anything else is not Slack's, and could echo a secret."""
    return secrets.redact(said) if isinstance(said, str) and re.fullmatch("[a-z_]{1,60}", said) else ""


def refusal(send: Send, status: int, headers: Iterable[tuple[str, str]], code: str) -> Outcome:
    if status != 200:
        outcome = errors.http_error(SERVICE, status, headers, code)
    elif code:
        result = Result.RETRY if code in _TRANSIENT else Result.GIVE_UP
        outcome = Outcome(result, f"Slack answered {code}", errors.retry_after(headers))
    else:
        outcome = Outcome(Result.RETRY, "the answer was not Slack's")
    if code in _BAD_BLOCKS and AS_TEXT not in send.progress:
        # Not all of Slack's limits are documented, and an ugly alert is better than none.
        reason = f"{outcome.reason}; the next attempt is plain text"
        return Outcome(Result.RETRY, reason, progress=(AS_TEXT,))
    if code in _ADVICE:
        return msgspec.structs.replace(outcome, reason=f"{outcome.reason}: {_ADVICE[code]}")
    return outcome
