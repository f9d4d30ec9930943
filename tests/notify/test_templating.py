import json
import pickle

import pytest

from pipeline.notify.channels.registry import check_templates
from pipeline.notify.wording.templating import TemplateError, Templates, overridable_names
from tests.support.messages import HOSTILE, down

CHANNEL_TEMPLATES = [
    "email/body.html.j2",
    "email/body.txt.j2",
    "email/subject.txt.j2",
    "slack/message.json.j2",
    "webhook/teams.json.j2",
]


def test_the_released_names():
    assert [name for name in overridable_names() if not name.startswith("text/")] == CHANNEL_TEMPLATES


def test_an_override_shadows_the_built_in_however_it_was_saved():
    name = "email/subject.txt.j2"
    templates = Templates({name: "\ufeff{% if topic %}\r\n{{ topic }}!\r\n{% endif %}\r\n"})
    assert templates.render(name, topic="t") == "t!\n"
    assert Templates({}).render(name, heading="INFO", topic="t") == "[INFO] t"


def test_values_are_escaped_for_the_kind_of_file():
    templates = Templates(dict.fromkeys(("a.txt.j2", "a.html.j2", "a.json.j2"), '"{{ value }}"'))
    assert templates.render("a.txt.j2", value="<&>") == '"<&>"'
    assert templates.render("a.html.j2", value="<&>") == '"&lt;&amp;&gt;"'
    assert json.loads(templates.render("a.json.j2", value=HOSTILE + "\n")) == HOSTILE + "\n"


@pytest.mark.parametrize(
    ("source", "fault"),
    [
        ("\n{{ titel }}", "a.j2, line 2: 'titel' is undefined"),
        ("\n\n{% if %}", "a.j2, line 3: Expected an expression"),
        ("{{ 1 // zero }}", "a.j2, line 1: integer division"),
        ("{{ zero.__class__.__mro__ }}", "a.j2, line 1: access to attribute '__class__'"),
        ("{% include '../README.md' %}", "a.j2, line 1: no template ../README.md"),
        ("{% include 'b.j2' %}", "b.j2, line 4: 'inner' is undefined"),
    ],
)
def test_a_fault_names_the_template_and_the_line(source, fault):
    with pytest.raises(TemplateError) as caught:
        Templates({"a.j2": source, "b.j2": "\n\n\n{{ inner }}"}).render("a.j2", zero=0)
    assert str(pickle.loads(pickle.dumps(caught.value))).startswith(f"template {fault}")


@pytest.mark.parametrize("name", CHANNEL_TEMPLATES)
def test_the_check_renders_every_template_with_no_fallback(name):
    check_templates(Templates({}), down())
    with pytest.raises(TemplateError, match=f"template {name}, line 1"):
        check_templates(Templates({name: "{{ alert.typo }}"}), down())


@pytest.mark.parametrize(
    ("source", "cause"),
    [
        ('{"blocks": [{"type": "divider"},]}', "not JSON"),
        ('[{"type": "divider"}]', "must be"),
        ('{{ {"blocks": [{"type": "divider"}] * 51} | tojson }}', "1 to 49"),
        ('{"blocks": [{"type": "section"}]}', "Slack would refuse"),
        ('{"blocks": [{"type": "section", "text": "{{ title * 300 }}"}]}', "longer than"),
        ('{"blocks": [{"type": "divider"}{{ ", oops" if reply }}]}', "not JSON"),
    ],
)
def test_the_check_finds_what_slack_would_refuse(source, cause):
    with pytest.raises(TemplateError, match=cause):
        check_templates(Templates({"slack/message.json.j2": source}), down())
