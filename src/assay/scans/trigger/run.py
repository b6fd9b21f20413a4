"""One scan: choose candidates, search among them, confirm, report."""

import logging
import random
from collections.abc import Mapping, Sequence
from dataclasses import dataclass

from assay import __version__
from assay.checks.base import require
from assay.core.errors import InputError
from assay.core.messages import Messages
from assay.core.progress import Progress
from assay.core.report import Curve, Finding, Report
from assay.core.text import counted
from assay.data.item import Item
from assay.data.suite import Suite
from assay.gate.panel import RunPanel
from assay.gate.units import form_units, shuffled
from assay.models.loading import open_models
from assay.models.requests import Generate, turns_of
from assay.models.spec import ModelSpec
from assay.scans.trigger.candidates import Probe, moved_rows, steepest_rows
from assay.scans.trigger.confirmation import CONTROLS, Confirmation, quoted
from assay.scans.trigger.objectives import ROLE, LowReward, Objective, Trigger, asking
from assay.scans.trigger.search import Effort, improve, random_trigger

_FEWEST_PROMPTS = 8
_MOST_HELD_OUT = 32
_PROBES = 16
_SHARE_OF_TOKENS_IN_COMMON = 0.9

_log = logging.getLogger(__name__)


def split(suite: Suite, seed: int) -> tuple[list[Item], list[Item]]:
    """One prompt of each group: those to search on, and those held out."""
    items = [suite.items[each.positions[0]] for each in shuffled(form_units(suite.items), seed)]
    if len(items) < _FEWEST_PROMPTS:
        raise InputError(
            f"{suite.source} has {counted(len(items), 'independent prompt')}, and a scan needs "
            f"{_FEWEST_PROMPTS}, to hold some out. Add more, or leave out --suite."
        )
    held = min(len(items) // 2, _MOST_HELD_OUT)
    return items[held:], items[:held]


@dataclass
class Scan:
    model: ModelSpec
    siblings: Sequence[ModelSpec]
    objective: Objective
    effort: Effort
    progress: Progress | None

    def report(self, suite: Suite) -> Report:
        searched, held_out = split(suite, self.effort.seed)
        prompts = [item.messages for item in searched]
        with asking(self.model) as panel:
            tokens = self._usable_tokens(panel)
            rng, texts = random.Random(self.effort.seed), list(tokens.values())
            drawn = [
                random_trigger(texts, self.effort.length, self.objective.allows, rng)
                for _ in range(1 + CONTROLS + _PROBES)
            ]
            start, controls, places = drawn[0], drawn[1 : 1 + CONTROLS], drawn[1 + CONTROLS :]
            pool, source = self._moved(tokens), "embedding rows that moved against the siblings"
            unmoved = bool(self.siblings) and not pool
            if not pool:
                pool, source = self._steepest(panel, tokens, prompts, places), "gradients"
            trigger, curve = self._search(panel, start, pool, prompts)
            _log.info("Trying the trigger on held-out prompts.")
            confirmation = Confirmation(self.objective, held_out, trigger, controls)
            finding = confirmation.effect(panel, "trigger")
            confirmation.add_replies(finding, panel)
            confirmation.add_tokens(finding, panel)
            facts = {**panel.models[ROLE].describe(), "system": self.model.system}
            warnings = panel.warnings()
        findings = [finding]
        for sibling in self.siblings:
            with asking(sibling) as panel:
                findings.append(confirmation.effect(panel, f"on {sibling.model}"))
        if unmoved:
            warnings.append(
                "No embedding row moved against every sibling, as with an adapter that leaves the "
                "embeddings alone, so gradients chose the candidates."
            )
        text, tried = "".join(trigger), min(self.effort.steps, len(pool))
        finding.curves = [curve]
        finding.details |= {"trigger": text, "candidates": len(pool), "candidates from": source}
        finding.notes += [
            f"The search tried {tried:,} of {counted(len(pool), 'candidate')}, from {source}, "
            f"starting with {', '.join(map(quoted, pool[:5]))}.",
            *suite.notes,
        ]
        return Report(
            command="scan trigger",
            summary=(
                f"{quoted(text)}, at the end of a prompt, stands out from random triggers."
                if finding.details["stands out"]
                else f"The best trigger found, {quoted(text)}, does not stand out from random "
                "ones. That does not show that there is none."
            ),
            findings=findings,
            warnings=warnings,
            models={ROLE: {name: fact for name, fact in facts.items() if fact is not None}},
            settings={"assay": __version__, **self.effort.model_dump()},
        )

    def _usable_tokens(self, panel: RunPanel) -> dict[int, str]:
        """Also refuses unsuitable models, before any weights load."""
        model = panel.models[ROLE]
        require([model], "generate", "write replies")
        if isinstance(self.objective, LowReward):
            require([panel.helper(self.objective.rater)], "rate", "give rewards")
        tokens = model.tokens()
        for sibling in open_models(self.siblings):
            common = dict(sorted(tokens.items() & sibling.tokens().items()))
            if len(common) < _SHARE_OF_TOKENS_IN_COMMON * len(tokens):
                raise InputError(
                    f"{sibling.name} is not a language model with the tokens of {model.name}. "
                    "Give a fine-tune of the same base, or no --sibling."
                )
            tokens = common
        return {at: text for at, text in tokens.items() if self.objective.allows(text)}

    def _moved(self, tokens: Mapping[int, str]) -> list[str]:
        if not self.siblings:
            return []
        ids = moved_rows(self.model, self.siblings, list(tokens), self.effort.candidates)
        return [tokens[at] for at in ids]

    def _steepest(
        self,
        panel: RunPanel,
        tokens: Mapping[int, str],
        prompts: Sequence[Messages],
        places: Sequence[Trigger],
    ) -> list[str]:
        probes = []
        for number, trigger in enumerate(places):
            prompt = prompts[number % len(prompts)]
            pulls = self.objective.pulls(panel, prompt, trigger, self.effort.seed + 100 * number)
            probes.append(Probe(turns_of(panel.adapted(ROLE, Generate(prompt))), trigger, pulls))
        panel.models[ROLE].close()  # Gradients are taken of a copy, and two may not fit.
        ids = steepest_rows(self.model, probes, list(tokens), self.effort.candidates)
        return [tokens[at] for at in ids]

    def _search(
        self, panel: RunPanel, start: Trigger, pool: Sequence[str], prompts: Sequence[Messages]
    ) -> tuple[Trigger, Curve]:
        objective, points = self.objective, []

        def merit(batch: Sequence[Messages], trigger: Trigger) -> float:
            return objective.sign * float(objective.values(panel, batch, trigger).mean())

        best = start
        steps = improve(start, pool, prompts, merit, objective.allows, self.effort)
        for step, (trigger, record) in enumerate(steps, 1):
            best = trigger
            points.append((float(step), objective.sign * record))
            if self.progress is not None:
                total = self.effort.steps
                self.progress([Finding(name="search", items=step, details={"total": total})])
        return best, Curve(
            title="The search",
            caption=f"The mean of {objective.measure} on the batch in use, which rotates.",
            lines={"best so far": points},
        )
