"""Keeps every test on loopback. Google libraries read these variables at import, so this runs first."""

import os
import signal
import tempfile
import time
from pathlib import Path

import pytest
from hypothesis import settings

GUARD = Path(__file__).parent / "support" / "loopback"
EMPTY_GCLOUD_CONFIG = tempfile.TemporaryDirectory()

os.environ.update(
    NO_GCE_CHECK="true",
    CLOUDSDK_CORE_CHECK_GCE_METADATA="false",
    CHECKPOINT_DISABLE="1",
    TZ="UTC",
    GCE_METADATA_HOST="127.0.0.1:9",
    GCE_METADATA_IP="127.0.0.1:9",
    GCE_METADATA_ROOT="127.0.0.1:9",
    # A developer's own credentials must never be found.
    CLOUDSDK_CONFIG=EMPTY_GCLOUD_CONFIG.name,
    # gRPC opens its sockets in C, out of the guard's sight, so all but loopback goes to a dead proxy.
    grpc_proxy="http://127.0.0.1:9",
    no_grpc_proxy="127.0.0.1,localhost",
    no_proxy="127.0.0.1,localhost",
    # Python processes that tests start load the guard as their sitecustomize.
    PYTHONPATH=str(GUARD),
)
time.tzset()
for name in ("GOOGLE_APPLICATION_CREDENTIALS", "PUBSUB_EMULATOR_HOST", "BIGQUERY_EMULATOR_HOST"):
    os.environ.pop(name, None)

import tests.support.loopback.sitecustomize  # noqa: E402, F401

# A suite started in the background ignores Ctrl-C, and so would the processes that tests interrupt.
signal.signal(signal.SIGINT, signal.default_int_handler)

settings.register_profile("seeded", derandomize=True, deadline=None, database=None)
settings.load_profile("seeded")

pytest_plugins = ["tests.support.emulator"]


@pytest.fixture(autouse=True)
def stays_on_loopback(tmp_path_factory, monkeypatch):
    """Fails the test even if the code under test swallowed the guard's exception."""
    attempts = tmp_path_factory.getbasetemp() / "off-loopback"
    attempts.write_text("")
    monkeypatch.setenv("OFF_LOOPBACK_LOG", str(attempts))
    yield
    assert attempts.read_text() == ""
