import pytest

from pipeline.notify import secrets as secrets_module
from pipeline.notify.channels import errors
from pipeline.notify.secrets import FRESH_FOR, SecretError, Secrets, SecretUnavailable, resolve
from tests.support.secret_server import ENDPOINT_VARIABLE, SecretServer, google_error
from tests.support.slack_server import HANG, HANG_UP, Reply

NAME = "projects/p/secrets/slack"
REF = f"secret:{NAME}"


@pytest.fixture
def manager(monkeypatch):
    with SecretServer() as server:
        monkeypatch.setenv(ENDPOINT_VARIABLE, server.endpoint)
        yield server


@pytest.mark.parametrize("saved", [b"a b ", b"a b \n", b"a b \r\n\r\n", b"\xef\xbb\xbfa b \r\n"])
def test_a_secret_is_the_same_however_it_was_saved(tmp_path, monkeypatch, manager, saved):
    monkeypatch.setenv("HOME", str(tmp_path))
    (tmp_path / "s").write_bytes(saved)
    monkeypatch.setenv("S", saved.decode())
    manager.add(NAME, saved)
    assert [resolve(ref) for ref in (f"file:{tmp_path}/s", "file:~/s", "env:S", REF)] == ["a b "] * 4


@pytest.mark.parametrize(
    ("saved", "cause"),
    [
        (None, "cannot be read: No such file or directory"),
        (b" \n", "is empty"),
        ("xoxb-1".encode("utf-16"), "is not UTF-8 text"),
        (b"x" * 70_000, "is too large to be a secret"),
    ],
    ids=["missing", "empty", "utf-16", "large"],
)
def test_a_bad_file_is_named_with_the_cause(tmp_path, saved, cause):
    if saved:
        (tmp_path / "s").write_bytes(saved)
    with pytest.raises(SecretError) as caught:
        resolve(f"file:{tmp_path}/s")
    assert str(caught.value) == f"file:{tmp_path}/s {cause}"


def test_the_latest_version_is_read_unless_one_is_named(manager):
    manager.add(NAME, "old")
    manager.add(NAME, "new")
    assert (resolve(REF), resolve(f"{REF}/versions/1")) == ("new", "old")


@pytest.mark.parametrize(("suffix", "version"), [("", "latest"), ("/versions/in-use", "in-use")])
def test_a_regional_secret_is_read_from_its_region(manager, monkeypatch, suffix, version):
    name, client, asked = "projects/p/locations/us-east1/secrets/s", secrets_module._secret_manager, []
    manager.add(name, "value")
    monkeypatch.delenv(ENDPOINT_VARIABLE)
    monkeypatch.setattr(
        secrets_module, "_secret_manager", lambda url: asked.append(url) or client(manager.endpoint)
    )
    assert resolve(f"secret:{name}{suffix}") == "value"
    assert asked == ["https://secretmanager.us-east1.rep.googleapis.com"]
    assert manager.requests[0].path.startswith(f"/v1/{name}/versions/{version}:access")


@pytest.mark.parametrize(
    ("fault", "kind", "cause"),
    [
        (None, SecretError, "no such secret"),
        (google_error(403, "PERMISSION_DENIED", "Denied"), SecretError, "secretAccessor"),
        (google_error(400, "FAILED_PRECONDITION", "In DISABLED state"), SecretError, "disabled"),
        (google_error(429, "RESOURCE_EXHAUSTED", "Quota"), SecretUnavailable, "quota"),
        (google_error(503, "UNAVAILABLE", "Later"), SecretUnavailable, "503"),
        (Reply(502, "<html>"), SecretUnavailable, "502"),
        (Reply(200, "xoxb-1"), SecretUnavailable, "no usable answer"),
        (HANG, SecretUnavailable, "Timeout"),
        (HANG_UP, SecretUnavailable, "ConnectionError"),
    ],
)
def test_a_fault_in_secret_manager_ends_the_one_attempt(manager, monkeypatch, fault, kind, cause):
    monkeypatch.setattr(errors, "TIMEOUT", 0.3 if fault == HANG else 60)
    manager.fail(fault)
    with pytest.raises(SecretError, match=f"^{REF}: .*{cause}") as caught:
        resolve(REF)
    assert (caught.type, caught.value.__context__) == (kind, None)
    assert "xoxb" not in str(caught.value)
    assert len(manager.requests) <= 1


def test_a_value_is_read_again_after_a_while_and_outlasts_an_outage(manager, caplog):
    now = 0
    secrets = Secrets(lambda: now)
    manager.add(NAME, "old")
    assert secrets.get(REF) == "old"
    manager.add(NAME, "new")
    now = FRESH_FOR - 1
    assert (secrets.get(REF), len(manager.requests)) == ("old", 1)
    now = FRESH_FOR
    assert secrets.get(REF) == "new"

    manager.outage = google_error(503, "UNAVAILABLE", "Later")
    now = 2 * FRESH_FOR
    assert secrets.get(REF) == "new"
    assert "using its last value" in caplog.text
