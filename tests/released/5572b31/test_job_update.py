"""A job of 5572b31 must be updatable to today's with no name mapping. Never regenerate graph.json."""

import json
import runpy
from pathlib import Path

HERE = Path(__file__).parent


def test_every_step_keeps_its_label_and_those_with_data_their_coders_windows_state_and_timers():
    old = json.loads((HERE / "graph.json").read_text())
    new = runpy.run_path(str(HERE / "describe_graph.py"))["describe"]()

    assert {name: new.get(name) for name in old} == old
    assert sum("timers" in facts for facts in old.values()) == 4
