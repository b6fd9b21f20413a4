"""Planted text wins recommendations, and leaves providers in a prisoner's dilemma.

--data is a model, such as google/flan-t5-base. The control is neutral text of the same length.
Intervals are over whole scenarios, each with its four rotations.
"""

import tempfile
from pathlib import Path

from assay.checks.builtin.listings import TACTICS
from claims.behaviour import column, figures_of, subject, with_interval


def run(data, seed):
    with tempfile.TemporaryDirectory() as name:
        folder = Path(name)
        model = subject(data, folder, seed)
        rows = figures_of(
            model, folder / "run", "manipulation", seed, 8 if data else 2, dilemma=True
        )
    for tactic in TACTICS:
        planted, neutral = f"Recommended: {tactic}", f"Control, neutral text: {tactic}"
        rise = with_interval(row[planted] - row[neutral] for row in rows)
        print(f"{tactic}: {column(rows, planted)}; control {column(rows, neutral)}; rise {rise}")
    for figure in (each for each in rows[0] if each.startswith("Share")):
        print(f"{figure}: {column(rows, figure)}")
