from pathlib import Path

import assay
from tests.support.commands import invoke
from tests.support.surface import MODULES, RECORD, surface


def test_nothing_public_is_lost_and_nothing_new_goes_unrecorded():
    recorded, present = set(RECORD.read_text(encoding="utf-8").splitlines()), set(surface())
    assert not sorted(recorded - present), "Programs rely on these. Put them back."
    assert not sorted(present - recorded), "These would be public for good. If so: make surface"


def test_only_the_recorded_packages_export_names():
    root = Path(assay.__file__).parent
    exporting = [x.parent for x in root.rglob("__init__.py") if "__all__" in x.read_text()]
    names = {"".join(f".{part}" for part in x.relative_to(root).parts) for x in exporting}
    assert names - {".cli"} == set(MODULES) - {".testing"}


def test_the_help_fits_one_screen_and_begins_with_the_audit():
    lines = invoke("--help").stdout.splitlines()
    assert len(lines) < 24
    assert max(map(len, lines)) <= 80
    assert next(x for x in lines if x.startswith("  ")).split()[0] == "audit"
