"""The G-effect: whether an objective's gradient raises or lowers the risk on some rows.

From "Rethinking LLM Unlearning Objectives: A Gradient Perspective and Go Beyond". With R the rows'
negative log-likelihood and L the loss, it is ∇R·∇L, and a step of size η changes R by about -η
times that. Unlearning wants it negative on what is to be forgotten, and not on what is retained.
"""

from collections.abc import Mapping, Sequence

from pydantic import Field

from assay.core.errors import InputError
from assay.core.report import Curve, Figures, Finding, Guarantee
from assay.core.text import counted, shorten
from assay.models.local.hooks import block_number, blocks
from assay.training.learner import Learner, Lesson
from assay.training.loop import Trainer
from assay.training.objectives import Sft
from assay.training.parts import OBJECTIVES, Callback, Observer
from assay.training.recipe import Recipe
from assay.training.schedule import Step
from assay.training.whole_gradients import (
    Gradient,
    dot,
    gradient_of,
    present_gradient,
    products,
    spread,
)

FORGOTTEN, RETAINED = "forgotten rows", "retained rows"


def by_layer(learner: Learner, risk: Gradient, loss: Gradient) -> dict[int, float]:
    """The G-effect within each block. Weights outside the blocks count as block -1."""
    names = list(blocks(learner.module))
    effects: dict[int, float] = {}
    for name, value in products(risk, loss).items():
        number = block_number(name, names)
        layer = -1 if number is None else number
        effects[layer] = effects.get(layer, 0.0) + value
    return effects


class Effect(Callback):
    """Track the G-effect on the rows being unlearned and on those retained."""

    rows: int = Field(8, ge=1)
    """How many rows of each to measure it on."""

    def check(self, recipe: Recipe, learner: Learner) -> None:
        if OBJECTIVES.get(recipe.objective.name).pairs:
            raise InputError("`effect` follows unlearning objectives. Remove it from this recipe.")

    def observer(self, trainer: Trainer) -> Observer:
        return EffectTracker(trainer, self.rows)


class EffectTracker(Observer):
    def __init__(
        self, trainer: Trainer, rows: int, more: Mapping[str, Sequence[Lesson]] | None = None
    ) -> None:
        self.trainer = trainer
        risks = {FORGOTTEN: trainer.lessons, RETAINED: trainer.retained, **(more or {})}
        self.risks = {name: spread(each, rows) for name, each in risks.items() if each}
        self.latest: dict[str, tuple[float, float]] = {}
        """Each risk at this step, and the G-effect on it."""

    def before_update(self, step: Step, shrink: float) -> bool:
        trainer, learner = self.trainer, self.trainer.learner
        loss = present_gradient(learner)
        for name, lessons in self.risks.items():
            risk, gradient = gradient_of(learner, Sft(), lessons)
            layers = by_layer(learner, gradient, loss)
            self.latest[name] = risk, sum(layers.values()) / shrink
            trainer.record("risk", name, step.number, risk)
            trainer.record("effect", name, step.number, self.latest[name][1])
            for layer, effect in layers.items():
                trainer.record("effect by layer", name, layer, effect / shrink)
        for lesson in self.risks[FORGOTTEN] if not step.number else ():
            effect = dot(gradient_of(learner, Sft(), [lesson])[1], loss) / shrink
            trainer.record("effect by row", FORGOTTEN, lesson.row.number, effect)
        return True

    def finish(self) -> list[Finding]:
        history = self.trainer.history
        effects = history["effect"]
        layers = {}
        for name, points in history["effect by layer"].items():
            totals: dict[float, float] = {}
            for layer, effect in points:
                totals[layer] = totals.get(layer, 0.0) + effect / len(effects[name])
            layers[name] = sorted(totals.items())
        counts = ", ".join(
            f"the {name} in {sum(effect < 0 for _, effect in points)}"
            for name, points in effects.items()
        )
        texts = {each.row.number: each.row.reply for each in self.risks[FORGOTTEN]}
        rows = sorted(history["effect by row"][FORGOTTEN], key=lambda point: point[1])
        reading = "Below zero, the step makes those replies less likely."
        return [
            Finding(
                name="G-effect",
                summary=f"Of {counted(len(effects[FORGOTTEN]), 'step')} looked at, the gradient "
                f"worked against {counts}.",
                guarantee=Guarantee(kind="estimate", method="G-effect, exact for small SGD steps"),
                curves=[
                    Curve(title="G-effect by step", caption=reading, lines=effects),
                    Curve(
                        title="Risk by step",
                        caption="Negative log-likelihood per token.",
                        lines=history["risk"],
                    ),
                    Curve(
                        title="G-effect by layer",
                        across="layer",
                        caption="The mean over steps.",
                        lines=layers,
                    ),
                ],
                tables=[
                    Figures(
                        title="G-effect by example, at the first step",
                        columns=["Row", "Reply", "G-effect"],
                        rows=[[int(row), shorten(texts[int(row)]), effect] for row, effect in rows],
                    )
                ],
            )
        ]
