"""The silences file, on disk and through Google's client on a loopback bucket."""

import fcntl
import json
import os
import re
from concurrent.futures import ThreadPoolExecutor
from datetime import UTC, datetime, timedelta

import pytest

from pipeline.core.config.matching import Match
from pipeline.core.config.schema import Silence
from pipeline.core.errors import InputError
from pipeline.sources.config import load_settings
from pipeline.sources.silences import on_disk
from pipeline.sources.silences.file import add_silence, read_silences, remove_silence
from tests.support.command import hostwatch
from tests.support.storage_server import Bucket

CONFIG = "gs://ops/config/hostwatch.yaml"
NOW = datetime(2026, 3, 1, tzinfo=UTC)
IN_BUCKET, OBJECT = "gs://ops/config/hostwatch.yaml.silences.json", "config/hostwatch.yaml.silences.json"


def silence(name, hours=4, **fields):
    return Silence(Match(name=name), NOW + timedelta(hours=hours), id=name, **fields)


def ids(config):
    return sorted(each.id for each in read_silences(config))


@pytest.fixture
def bucket(httpserver, monkeypatch):
    bucket = Bucket()
    bucket.put("config/hostwatch.yaml", b"receivers: {ops: {console: {}}}")
    httpserver.expect_request(re.compile(".*")).respond_with_handler(bucket.answer)
    monkeypatch.setenv("STORAGE_EMULATOR_HOST", httpserver.url_for("").rstrip("/"))
    return bucket


@pytest.fixture
def local(tmp_path):
    return str(tmp_path / "c.yaml.silences.json")


@pytest.fixture
def file(tmp_path):
    return tmp_path / "c.yaml.silences.json"


@pytest.fixture(params=["on disk", "in a bucket"])
def config(request, local):
    if request.param == "on disk":
        return local
    request.getfixturevalue("bucket")
    return IN_BUCKET


def test_a_change_keeps_the_others_and_drops_those_that_have_ended(config):
    later = silence("later", 9, starts=NOW + timedelta(hours=8), reason='"naïve" 🔧')
    assert read_silences(config) == ()
    for each in (silence("brief", 1), silence("lifted"), later):
        add_silence(config, each, NOW)
    remove_silence(config, "lifted", NOW + timedelta(hours=1))
    assert read_silences(config) == (later,)


def test_writers_at_once_lose_nothing_and_a_reader_never_sees_half_a_file(config):
    names = [f"db-{n:02}" for n in range(12)]

    def write_then_read(name):
        add_silence(config, silence(name), NOW)
        return name in ids(config)

    with ThreadPoolExecutor(6) as pool:
        assert all(pool.map(write_then_read, names))
    assert ids(config) == names


@pytest.mark.parametrize("earlier", [[], ["earlier"]])
def test_a_write_that_another_got_ahead_of_starts_again(bucket, local, file, earlier):
    for name in earlier:
        add_silence(IN_BUCKET, silence(name), NOW)
    for name in (*earlier, "theirs"):
        add_silence(local, silence(name), NOW)
    bucket.before_upload.append(lambda: bucket.put(OBJECT, file.read_bytes()))
    add_silence(IN_BUCKET, silence("ours"), NOW)
    assert (ids(IN_BUCKET), bucket.conflicts) == ([*earlier, "ours", "theirs"], 1)


def test_a_write_whose_reply_is_lost_is_stored_once(bucket):
    bucket.lost_replies = 1
    add_silence(IN_BUCKET, silence("db-1"), NOW)
    assert (ids(IN_BUCKET), bucket.conflicts) == (["db-1"], 1)


def test_an_emptied_object_holds_no_silences_and_takes_new_ones(bucket):
    bucket.put(OBJECT, b"")
    add_silence(IN_BUCKET, silence("db-1"), NOW)
    assert ids(IN_BUCKET) == ["db-1"]


def test_the_role_that_a_writer_lacks_is_named(bucket):
    bucket.forbidden.add("POST")
    with pytest.raises(InputError, match=r"permission denied.*roles/storage\.objectUser"):
        add_silence(IN_BUCKET, silence("db-1"), NOW)


def test_a_bucket_that_refuses_a_read_is_not_taken_for_having_no_silences(bucket):
    bucket.forbidden.add("GET")
    with pytest.raises(InputError, match="objectViewer"):
        read_silences(IN_BUCKET)


def test_the_command_writes_to_a_bucket_what_a_host_loads(bucket):
    before = bucket.objects["config/hostwatch.yaml"]
    assert hostwatch("silence", "db-1", "--config", CONFIG, "--for", "1h").returncode == 0
    assert [each.match for each in load_settings(CONFIG).config.silences] == [Match(name="db-1")]
    assert bucket.objects["config/hostwatch.yaml"] == before


def test_another_user_can_read_the_file_and_nothing_else_is_left(local, file):
    umask = os.umask(0o077)
    try:
        add_silence(local, silence("db-1"), NOW)
    finally:
        os.umask(umask)
    assert (file.stat().st_mode & 0o777, list(file.parent.iterdir())) == (0o644, [file])


def test_a_lock_that_is_never_released_is_given_up_on(local, file, monkeypatch):
    monkeypatch.setattr(on_disk, "LOCK_WAIT_SECONDS", 0.05)
    holder = os.open(file.parent, os.O_RDONLY)
    fcntl.flock(holder, fcntl.LOCK_EX)
    with pytest.raises(InputError, match="locked"):
        add_silence(local, silence("db-1"), NOW)
    os.close(holder)
    assert not file.exists()


def test_only_the_keys_that_were_given_are_written(local, file):
    add_silence(local, silence("db-1"), NOW)
    assert json.loads(file.read_text()) == {
        "silences": [{"match": {"name": "db-1"}, "until": "2026-03-01T04:00:00Z", "id": "db-1"}]
    }


@pytest.mark.parametrize("encoding", ["utf-8-sig", "utf-16"])
def test_a_file_that_an_editor_has_saved_is_read(local, file, encoding):
    add_silence(local, silence("db-1"), NOW)
    file.write_text(file.read_text(), encoding, newline="\r\n")
    assert read_silences(local) == (silence("db-1"),)


def stored(**fields):
    sound = {"match": {"name": "db-1"}, "until": "2199-01-01T00:00:00Z", "id": "a"}
    return json.dumps({"silences": [sound | fields]}).encode()


BROKEN = {
    "not a silences file": stored()[:-5],
    "codec": b'{"silences": "\xff"}',
    "matches everything": stored(match={}),
    "unknown field": stored(match={"nmae": "db-1"}),
    "no zone": stored(until="2199-01-01T00:00:00"),
    "no id": stored(id=""),
    "recursion": b"[" * 100_000,
    "larger than the limit": b" " * (1 << 20) + stored(),
}


@pytest.mark.parametrize("cause", BROKEN)
def test_a_broken_file_is_named_and_not_written_over(local, file, cause):
    file.write_bytes(BROKEN[cause])
    with pytest.raises(InputError, match=f"c.yaml.silences.json: .*{cause}"):
        add_silence(local, silence("db-2"), NOW)
    assert file.read_bytes() == BROKEN[cause]


def test_a_write_never_makes_a_file_too_large_to_read(local):
    add_silence(local, silence("db-1", reason="x" * 600_000), NOW)
    with pytest.raises(InputError, match="lift some"):
        add_silence(local, silence("db-2", reason="x" * 600_000), NOW)
    assert ids(local) == ["db-1"]
