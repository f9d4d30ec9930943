"""The log methods that hostwatch understands, and the Logging filter that selects them."""

from pipeline.core.model.kinds import Kind

PREFIX = "compute.instances."
AGENT_LOG = "hostwatch-agent"
HEALTH_LOG = "servicehealth.googleapis.com/activity"
HEARTBEAT_LOG = "hostwatch-heartbeat"  # not in LOG_FILTER: only a deployment's sink carries it
MEMORY_ALERT = "host_event_notify"  # the name of a method, and of the audit log that holds only it

SYSTEM_METHODS = {method: kind for kind in Kind for method in kind.system_methods}
ACTIVITY_METHODS = {method: kind for kind in Kind for method in kind.user_methods}

# Only the `last` half of a call says how it ended, and it carries no request body with VM metadata.
LOG_FILTER = (
    '((resource.type="gce_instance" AND ('
    '(log_id("cloudaudit.googleapis.com/system_event")'
    f' AND (protoPayload.methodName:"{PREFIX}" OR operation.producer:"{PREFIX}"))'
    ' OR (log_id("cloudaudit.googleapis.com/activity") AND operation.last=true'
    f' AND protoPayload.methodName=~"compute[.]instances[.]({"|".join(ACTIVITY_METHODS)})$")'
    f' OR log_id("cloudaudit.googleapis.com/{MEMORY_ALERT}")'
    f' OR log_id("{AGENT_LOG}")))'
    f' OR log_id("{HEALTH_LOG}"))'
)


def creates_vm(method: str) -> bool:
    return method.endswith(("insert", "bulkInsert"))
