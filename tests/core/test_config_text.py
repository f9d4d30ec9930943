import re
from datetime import UTC, datetime, timedelta
from textwrap import dedent

import pytest

from pipeline.core.config.reader import parse_config
from pipeline.core.config.schema import Config
from pipeline.core.errors import InputError
from tests.support.needs import ROOT

BOMB = "a0: &a0 {}\n" + "".join(f"a{n}: &a{n} {{<<: [{f'*a{n - 1}, ' * 9}]}}\n" for n in range(1, 12))


def test_the_manuals_examples_are_valid_and_its_defaults_are_the_real_ones():
    pages = {ROOT / "README.md", *(ROOT / "docs").glob("*.md")} - {
        ROOT / "docs/kubernetes.md"
    }  # Helm's values
    examples = [
        dedent(text)
        for page in pages
        for text in re.findall(r"```yaml\n(.*?)```", page.read_text(), re.DOTALL)
    ]
    configs = [parse_config(text, "example") for text in examples]
    [defaults] = [
        config for config, text in zip(configs, examples, strict=True) if text.startswith("timing:")
    ]
    assert len(configs) > 3
    assert defaults == Config()


@pytest.mark.parametrize("text", ["", "# nothing yet\n", "receivers:\nroutes:\nsilences:\n", "{}"])
def test_an_empty_config_is_the_default(text):
    assert parse_config(text, "c.yaml") == Config()


def test_a_config_as_people_type_it():
    config = parse_config(
        """
        Receivers:
          mail: {email: &smtp {to: a@example.com, from: b@example.com, host: mx, port: "465", TLS: Implicit}}
          more: {email: {<<: *smtp, to: [c@example.com]}}
        routes:
          - {receivers: mail, min_severity: WARNING, continue: yes, match: {name: 0123}}
          -
        silences: [{match: {}, until: 5 Jan 2027 9am +01:00}]
        timing: {restart: 1h30m, reminders: 2 days}
        """,
        "c.yaml",
    )
    [route], more = config.routes, config.receivers["more"].email
    assert (more.port, more.tls, more.recipients) == (465, "implicit", ("c@example.com",))
    assert (route.receivers, route.min_severity, route.keep_going, route.match.name) == (
        ("mail",),
        "warning",
        True,
        "0123",
    )
    assert config.silences[0].until == datetime(2027, 1, 5, 8, tzinfo=UTC)
    assert (config.timing.restart, config.timing.reminders) == (timedelta(minutes=90), (timedelta(days=2),))


def test_groups_and_their_match_keys_as_people_type_them():
    config = parse_config(
        """
        groups: [{by: ring, critical_at: 2}, {by: cluster, critical_at: 50%}]
        routes: [{receivers: console, match: {planned: No, group: 007}}]
        """,
        "c.yaml",
    )
    assert [rule.threshold(10) for rule in config.groups] == [2, 5]
    assert (config.routes[0].match.planned, config.routes[0].match.group) == (False, "007")


def test_the_paging_receivers_as_people_type_them():
    receivers = parse_config(
        """
        receivers:
          am: {Alertmanager: {urls: "http://am-0:9093/"}}
          pager: {pagerduty: {routing_key: "secret:projects/p/locations/us-east1/secrets/s/versions/in-use"}}
          teams: {webhook: {url: "env:TEAMS", body: webhook/teams.json.j2, pace: 12s}}
        """,
        "c.yaml",
    ).receivers
    assert [each.channel for each in receivers.values()] == ["alertmanager", "pagerduty", "webhook"]
    assert receivers["am"].alertmanager.urls == ("http://am-0:9093/",)
    assert receivers["teams"].webhook.pace == timedelta(seconds=12)


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        ("recievers: {}", "line 1: unknown key 'recievers'; did you mean 'receivers'?"),
        (
            "routes:\n- {receivers: [], match: {lables: {}}}",
            "line 2: unknown key 'lables'; did you mean 'labels'?",
        ),
        ("routes: []\nroutes: []", "line 2: 'routes' is given twice"),
        ("routes: [{receivers: [nobody]}]", "no receiver is named 'nobody'"),
        ("routes: [{receivers: [], match: {kind: hosterror}}]", "kind 'hosterror' is none of"),
        ("routes: [{receivers: [], min_severity: high}]", "'high' is none of info, warning, critical"),
        ("routes: [{receivers: [], runbook: 'javascript:x'}]", "must be an http or https URL"),
        ("silences:\n- until: 2027-01-01\n  match:\n    name: #db", "'name' has no value"),
        ("silences: [{match: {}, until: 2h}]", "needs a full date"),
        ("silences: [{match: {}, until: 01/02/2027}]", "01/02/2027"),
        ("silences: [{match: {}}]", "missing required field `until`"),
        ("receivers: {a: {slack: {token: 'env:T'}}}", "token and channel"),
        ("timing: {restart: 330}", "330"),
        ("timing: {window: 0s}", "window must be at least 1s"),
        ("timing: {blind_after: 0s}", "blind_after must be at least 1s"),
        ("timing: {restart: 9000d}", "more than a year"),
        ("receivers:\n  a: {console: {}}\n  b: {}", "line 3: give exactly one of slack, email"),
        (
            "receivers:\n  a:\n    pagerduty:\n      routing_key: R0KEY",
            "line 4: routing_key: must be a reference",
        ),
        ("receivers: {a: {pagerduty: {routing_key: 'env:K', api_url: eu}}}", "api_url: must be an http"),
        ("receivers: {a: {alertmanager: {urls: ['am-0:9093']}}}", "urls[0]: must be an http or https URL"),
        ("receivers: {a: {alertmanager: {urls: 'http://me:pw@am'}}}", "with no password"),
        ("receivers: {a: {alertmanager: {urls: []}}}", "urls: Expected `array` of length >= 1"),
        ("receivers: {a: {alertmanager: {url: 'http://am'}}}", "did you mean 'urls'?"),
        ("receivers: {a: {webhook: {url: 'env:U', body: teams}}}", "such as webhook/teams.json.j2"),
        ("receivers: {a: {webhook: {url: 'env:U', pace: 1h}}}", "pace must be at most 5m"),
        ("heartbeat: {url: 'https://ping.example.com/1'}", "url: must be a reference"),
        ("routes: [{receivers: [], continue: maybe}]", "'maybe' is neither true nor false"),
        ("heartbeat: env:PING", "line 1: expected keys, such as url"),
        (
            "groups:\n- by: ring\n- {by: cluster, critical_at: 0.5}",
            "line 3: critical_at must be a number of VMs",
        ),
        ("groups: [cluster]", "expected keys, such as by, critical_at"),
        ("scratch_ssd: [{labels: {team: }}]", "'team' has no value"),
        ("scratch_ssd: [{labels: team}]", "expected pairs such as `name: value`"),
        ("routes: [", "line 1"),
        ("just words", "line 1: expected keys, such as timing"),
        ("routes: " + "[" * 5000, "nested too deeply"),
        ("routes: [{receivers: [], match: {labels: &a {<<: *a}}}]", "nested too deeply"),
        ("receivers:\n" + "".join(f"  {line}\n" for line in BOMB.splitlines()), "more than 200,000 values"),
    ],
    ids=lambda value: value[:30],
)
def test_a_fault_is_named(text, cause):
    with pytest.raises(InputError) as refusal:
        parse_config(text, "c.yaml")
    assert str(refusal.value).startswith("c.yaml: ")
    assert cause in str(refusal.value)


@pytest.mark.parametrize("tail", ['"}}}', '" oops}}}'])
def test_a_secret_pasted_in_place_of_a_reference_is_not_repeated(tail):
    with pytest.raises(InputError) as refusal:
        parse_config(
            'receivers: {a: {slack: {webhook_url: "https://hooks.example.com/hunter2' + tail, "c.yaml"
        )
    assert "hunter2" not in str(refusal.value)
