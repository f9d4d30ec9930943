"""The installed `hostwatch watch`, killed while a page is on its way."""

from tests.support.instances import instance
from tests.support.paging_servers import Alertmanager, ChatServer, PagerDutyServer
from tests.support.slack_server import LOSE_REPLY
from tests.support.watching import Watching, logged


def test_a_page_that_was_never_confirmed_is_closed_by_the_next_run_and_no_secret_is_stored(tmp_path):
    with (
        Watching(tmp_path, [instance("web-1")]) as watch,
        Alertmanager(tmp_path) as manager,
        PagerDutyServer() as pager,
        ChatServer() as chat,
    ):
        watch.env |= {"PD_KEY": pager.routing_key, "CHAT_URL": chat.webhook_url}
        watch.configure(
            "routes: [{receivers: [bot, pager, am, chat]}]",
            receivers=f"""
              pager: {{pagerduty: {{routing_key: "env:PD_KEY", api_url: "{pager.api_url}"}}}},
              am: {{alertmanager: {{urls: ["{manager.url}"]}}}},
              chat: {{google_chat: {{webhook_url: "env:CHAT_URL"}}}}""",
        )
        pager.outage = LOSE_REPLY
        with watch.running():
            watch.logs.receive(logged(0, "hostError"))
            watch.wait_for(lambda: pager.pages and manager.firing and chat.messages)
        pager.outage, first_log = None, watch.log
        watch.logs.receive(logged(0, "automaticRestart"))
        with watch.running():
            watch.wait_for(lambda: len(watch.titles(state="resolved", delivery="sent")) == 4)

        assert (pager.story, manager.firing, len(chat.messages)) == ([("warning", "resolved")], [], 2)
        kept = b"".join(file.read_bytes() for file in watch.out.rglob("*") if file.is_file())
        assert b"web-1" in kept
        for secret in (pager.routing_key, "Ch4tSecret", chat.url):
            assert secret.encode() not in kept + (first_log + watch.log).encode()
