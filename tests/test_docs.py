import re
import shlex
import shutil
from pathlib import Path

import pytest
import yaml
from typer.testing import CliRunner

from assay.cli.app import app
from assay.gate.config import build_config
from docs import generate

ROOT = Path(__file__).parents[1]
PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").glob("*.md"))]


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
        elif language == "sh":
            for line in block.splitlines():
                status = re.search(r"# exits with (\d)", line)
                result = CliRunner().invoke(app, shlex.split(line, comments=True)[1:])
                assert result.exit_code == (int(status[1]) if status else 0), result.output
