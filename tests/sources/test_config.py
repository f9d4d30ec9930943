from datetime import UTC, datetime

import pytest

from pipeline.core.config.matching import Match
from pipeline.core.config.schema import Silence
from pipeline.core.errors import InputError
from pipeline.sources.config import SettingsWatcher, load_settings
from pipeline.sources.silences.file import add_silence, remove_silence

GOOD = "receivers: {ops: {console: {}}}"
NOW = datetime(2026, 3, 1, tzinfo=UTC)


@pytest.fixture
def config(tmp_path):
    (tmp_path / "c.yaml").write_text(GOOD + "\nsilences: [{match: {name: own}, until: 2199-01-01}]")
    return tmp_path / "c.yaml"


def watching(config):
    return SettingsWatcher(load_settings(str(config)), reload=False)


def silence(config, name):
    add_silence(f"{config}.silences.json", Silence(Match(name=name), NOW.replace(year=2199), id=name), NOW)


def silenced_after_reload(watcher):
    watcher.reload()
    return [each.match.name for each in watcher.current.config.silences]


@pytest.mark.parametrize(
    "damage",
    [lambda path: path.write_text(""), lambda path: path.write_text("routes: ["), lambda path: path.unlink()],
)
def test_a_damaged_config_leaves_the_last_good_one_and_says_so_once(tmp_path, damage):
    path = tmp_path / "config.yaml"
    path.write_text(GOOD)
    watcher = SettingsWatcher(load_settings(str(path)), reload=False)
    damage(path)
    watcher.reload()
    watcher.reload()
    assert list(watcher.current.config.receivers) == ["ops"]
    assert [letter.step for letter in watcher.take_dead_letters()] == ["config"]

    path.write_text(GOOD.replace("ops", "db"))
    watcher.reload()
    assert list(watcher.current.config.receivers) == ["db"]


def test_a_config_over_the_limit_is_refused(tmp_path):
    (tmp_path / "config.yaml").write_text("#" * (1 << 20) + "\n")
    with pytest.raises(InputError, match="larger than the limit"):
        load_settings(str(tmp_path / "config.yaml"))


def test_silences_come_and_go_while_the_config_is_broken(config):
    silence(config, "db-1")
    watcher = watching(config)
    assert silenced_after_reload(watcher) == ["own", "db-1"]
    config.write_text("routes: [")
    silence(config, "db-2")
    assert silenced_after_reload(watcher) == ["own", "db-1", "db-2"]
    remove_silence(f"{config}.silences.json", "db-1", NOW)
    assert silenced_after_reload(watcher) == ["own", "db-2"]
    config.write_text(GOOD)
    assert silenced_after_reload(watcher) == ["db-2"]


@pytest.mark.parametrize("damage", [lambda file: file.write_text("{"), lambda file: file.mkdir()])
def test_a_silences_file_that_cannot_be_read_stops_nothing_and_is_told_once(config, caplog, damage):
    silence(config, "db-1")
    watcher, file = watching(config), config.with_name("c.yaml.silences.json")
    file.unlink()
    damage(file)
    config.write_text(GOOD.replace("ops", "db"))

    assert silenced_after_reload(watcher) == silenced_after_reload(watcher) == ["db-1"]
    assert list(watcher.current.config.receivers) == ["db"]
    assert [(letter.step, letter.source) for letter in watcher.take_dead_letters()] == [("config", str(file))]
    assert caplog.text.count("hostwatch dead letter: the silences cannot be read") == 1

    assert load_settings(str(config)).config.silences == ()
    assert f"Going on without the silences in {file}" in caplog.text


def test_the_keys_that_differ_from_the_launch_are_named_and_wait(config, caplog):
    watcher = watching(config)

    def said_after(rules):
        caplog.clear()
        config.write_text(f"{GOOD}\n{rules}")
        watcher.reload()
        return [line.partition("restart: ")[2] for line in caplog.messages if "wait for a restart" in line]

    assert said_after("timing: {restart: 1m}") == ["timing.restart"]
    assert said_after("timing: {restart: 1m}\nfallback: [ops]") == []
    assert said_after("timing: {restart: 1m}\nstorm: {vms: 9}\ngroups: [{by: ring}]\nfallback: [ops]") == [
        "timing.restart, storm.vms, groups"
    ]
    assert (watcher.current.config.storm.vms, watcher.current.config.fallback) == (5, ("ops",))
    assert said_after("") == []
