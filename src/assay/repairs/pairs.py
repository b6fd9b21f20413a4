"""Repair by preferring the baseline's replies to the candidate's, where no row is to blame."""

from collections import Counter
from pathlib import Path

from assay.core.errors import InputError
from assay.core.messages import images_in, user_turn
from assay.core.report import Finding, Report
from assay.core.text import counted
from assay.data.training_rows import TrainingData, TrainingRow
from assay.explanations.failed_run import FailedRun
from assay.training.learner import Learner
from assay.training.recipe import Recipe, Retain
from assay.training.workshop import PAIRS_FILE

PAIRS = "pairs"
_MOST_PAIRS, _LEAST_STEPS, _EPOCHS, _BATCH = 4096, 24, 3, 8
_RATE = 3e-4


class Pairs:
    """The failed checks' changed answers. The audit has seen them all, so no later one will."""

    def __init__(self, run: FailedRun, learner: Learner) -> None:
        if learner.gives_rewards:
            raise InputError("A reward model is repaired by retraining. Pass --recipe FILE.")
        self._run, self._learner = run, learner
        self.skipped: Counter[str] = Counter()
        self.whole = True
        rows: dict[str, TrainingRow] = {}
        for each in (x for name in run.failed for x in run.contrasts(name)):
            turns = user_turn(each.context) if isinstance(each.context, str) else each.context
            better, worse = (each.better or "").strip(), (each.worse or "").strip()
            if not (better and worse and turns[-1].content.strip()):
                self.skipped["without two replies"] += 1
            elif better == worse:
                self.skipped["with the same two replies"] += 1
            elif images_in(turns):
                self.skipped["with an image"] += 1
            else:
                row = TrainingRow(len(rows), turns, better, worse)
                rows.setdefault(row.key, row)
                self.whole &= all(each.whole)
        if not rows:
            cause = self._left_out() or "no answer that got worse"
            raise InputError(
                f"The failed checks give no pair of replies: they have {cause}. Audit "
                "with a check that has the models write or choose, or pick another --method."
            )
        kept = list(rows.values())[:_MOST_PAIRS]
        if len(rows) > len(kept):
            self.skipped[f"beyond the first {_MOST_PAIRS:,}"] = len(rows) - len(kept)
        self.data = TrainingData("the changed answers", kept, [""] * len(kept), {})

    def _left_out(self) -> str:
        return ", ".join(f"{counted(n, 'answer')} {why}" for why, n in self.skipped.items())

    def recipe(
        self, file: Path, learning_rate: float | None, steps: int | None, retain: Retain | None
    ) -> Recipe:
        """Imitation keeps the baseline's reply from falling with the other."""
        whole_model = self._learner.adapter is None and not self._run.candidate.quantize
        batches = -(-len(self.data.rows) // _BATCH)
        settings = {
            "model": self._run.candidate,
            "data": file,
            "objective": {"name": "dpo", "imitation": 1, "whole_replies": self.whole},
            "adapter": {"name": "lora", "merge": whole_model},
            "retain": retain,
            "batch_size": _BATCH,
            "learning_rate": learning_rate or _RATE,
            "steps": steps or max(_EPOCHS * batches, _LEAST_STEPS),
            "seed": self._run.config.seed,
        }
        return Recipe.parse(settings, "The arguments")

    def account(self, trained: Report) -> Finding:
        count = len(self.data.rows)
        return Finding(
            name="repair",
            summary=f"Trained to prefer the baseline's reply on {counted(count, 'changed answer')}"
            f", which are in training/{PAIRS_FILE}.",
            details={
                "method": PAIRS,
                "pairs": count,
                "steps": trained.findings[0].details["steps"],
            },
            notes=[f"Left out {self._left_out()}."] if self.skipped else [],
            curves=[curve for each in trained.findings[:2] for curve in each.curves[:1]],
        )
