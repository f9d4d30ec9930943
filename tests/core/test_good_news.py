"""An ending is green only if something showed that the VM's Local SSD data was kept."""

import pytest

from tests.support.instances import instance
from tests.support.timeline import HOUR, Listed, live, log

DB, REPAIRING = instance("db-1", local_ssds=1), instance("db-1", local_ssds=1, status="REPAIRING")


@pytest.mark.parametrize(
    ("failure", "local_ssd", "heading"),
    [
        ([log(0, "hostError", "db-1")], "probably_kept", "RESOLVED"),
        ([Listed(0, [REPAIRING]), Listed(300, [REPAIRING])], "at_risk", "CLOSED"),
    ],
)
def test_a_restart_is_good_news_only_if_the_data_was_kept(failure, local_ssd, heading):
    played = live([*failure, log(500, "automaticRestart", "db-1")], [DB], until=HOUR)
    assert (played.incident["status"], played.incident["local_ssd"]) == ("recovered", local_ssd)
    assert played.messages()[-1]["title"].split()[0] == heading
