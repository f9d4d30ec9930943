import pytest

from pipeline.check.samples import render_samples
from pipeline.core.errors import InputError
from pipeline.sources.config import Settings


@pytest.mark.parametrize("name", ["text/group.j2", "text/planned.j2"])
def test_a_broken_override_of_a_groups_template_is_found_before_an_alert_needs_it(name):
    with pytest.raises(InputError, match="no_such_fact"):
        render_samples(Settings(templates={name: "{{ no_such_fact }}"}))
