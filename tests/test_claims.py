from pathlib import Path

import pytest

from claims.__main__ import IDS, main

ROOT = Path(__file__).parents[1]


@pytest.mark.slow
@pytest.mark.parametrize("claim", IDS)
def test_each_claim_runs_and_has_its_row(claim, capsys):
    main([claim, "--quick"])
    assert "control" in capsys.readouterr().out
    assert f"`{claim}`" in (ROOT / "docs/methods.md").read_text()
