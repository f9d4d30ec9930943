import pytest
from typer.main import get_command
from typer.testing import CliRunner

from pipeline.cli.main import app


@pytest.mark.parametrize("command", get_command(app).commands)
def test_every_command_has_help(command):
    shown = CliRunner().invoke(app, [command, "-h"])
    assert (shown.exit_code, f"{command} [OPTIONS]" in shown.stdout) == (0, True)
    assert "<bool>" not in shown.stdout
