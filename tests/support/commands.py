"""The command line, in this process."""

import json

from typer.testing import CliRunner

from assay.cli.app import app


def invoke(*arguments):
    return CliRunner().invoke(app, list(map(str, arguments)))


def findings(*arguments, status=0):
    """By name, from a command that must end with that status."""
    result = invoke(*arguments, "--json")
    assert result.exit_code == status, result.stderr or result.exception
    return {each["name"]: each for each in json.loads(result.stdout)["findings"]}
