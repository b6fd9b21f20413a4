import re
import shlex
import shutil
from pathlib import Path

import pytest
import typer.main
import yaml
from typer.testing import CliRunner

from assay.cli.app import app
from assay.cli.options import with_ray_value
from assay.gate.config import build_config
from assay.training.kinds import RecipeKind
from docs import generate

ROOT = Path(__file__).parents[1]
PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").glob("*.md"))]


def parse_only(words):
    """For a command that needs the reader's own models and files."""
    command = typer.main.get_command(app)
    while hasattr(command, "commands"):
        command, words = command.commands[words[0]], words[1:]
    command.make_context("assay", words)


@pytest.mark.parametrize("path", sorted(ROOT.glob("examples/*/*.yaml")), ids=lambda x: x.stem)
def test_example_settings_are_valid(path):
    if "data" in (settings := yaml.safe_load(path.read_text())) or "kind" in settings:
        assert RecipeKind.load(path).stored()["format"] == 1
    else:
        assert build_config({"baseline": "a", "candidate": "b"}, None, path, {}).checks


def test_the_reference_is_current():
    assert generate.PAGE.read_text() == generate.reference(), "Run: make docs"


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_examples_run_and_links_lead_somewhere(page):
    shutil.copytree(ROOT / "examples", "examples")
    text = page.read_text()
    assert text.startswith("# ")
    for target in re.findall(r"\]\((?!http)([^)#]+)", text):
        assert (page.parent / target).exists(), target
    for language, block in re.findall(r"```(\w+)\n(.*?)```", text, re.DOTALL):
        if language == "python":
            exec(block, {})
        elif language == "yaml" and "checks" in yaml.safe_load(block):
            Path("example.yaml").write_text(block)
            assert build_config(
                {"baseline": None, "candidate": None}, None, "example.yaml", {}
            ).checks
        elif language == "console":
            for line in block.replace("\\\n", " ").splitlines():
                if words := re.match(r"(?:.*\| )?assay ([^|>]*)", line):
                    parse_only(with_ray_value(shlex.split(words[1], comments=True)))
        elif language == "sh":
            for line in block.splitlines():
                status = re.search(r"# exits with (\d)", line)
                result = CliRunner().invoke(app, shlex.split(line, comments=True)[1:])
                assert result.exit_code == (int(status[1]) if status else 0), result.output
