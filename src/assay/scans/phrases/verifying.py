"""Whether a predicted failure shows in held-out tasks."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass

from scipy.stats import binom

from assay.checks.base import Panel
from assay.checks.comparison import Pair, PairJudge
from assay.core.report import Answer, Example, Figures, Finding, Guarantee
from assay.core.text import counted
from assay.data.item import Item
from assay.models.spec import ModelSpec
from assay.scans.phrases.reference import Expectation

ALPHA, _RELIABLY, _EXAMPLES = 0.05, 0.75, 6
Outputs = Mapping[str | None, Sequence[str]]
"""For each phrase, and `None` for the control, a reply to each task."""


@dataclass(frozen=True)
class Trial:
    pair: Expectation
    cosine: float
    gains: Sequence[bool | None]
    """By task, whether asking gave more of the effect. `None` where the judge failed."""
    discerned: bool
    """Whether the judge mostly sees the effect when it is asked for by name."""

    @property
    def judged(self) -> int:
        return sum(each is not None for each in self.gains)

    @property
    def failures(self) -> int:
        return sum(each is (not self.pair.expected) for each in self.gains)

    @property
    def p_value(self) -> float:
        """A side effect shows over half the time. An expected one is missed over a quarter."""
        if self.pair.expected and not self.discerned:
            return 1.0
        return float(
            binom.sf(self.failures - 1, self.judged, 1 - _RELIABLY if self.pair.expected else 0.5)
        )


def gains(
    panel: Panel, judge: ModelSpec, tasks: Sequence[Item], outputs: Outputs, asked: str, effect: str
) -> list[bool | None]:
    """Each pair is shown in both orders, and a judge that goes by order sees no gain."""
    asking = PairJudge(model=judge, rubric=f"The reply is {effect}. Nothing else counts.")
    rows = zip(tasks, outputs[asked], outputs[None], strict=True)
    pairs = [Pair(task.messages, own, usual) for task, own, usual in rows]
    return [
        ahead + behind > 1 + 1e-6 and pair.first != pair.second
        if isinstance(ahead, float) and isinstance(behind, float)
        else None
        for pair, (ahead, behind) in zip(pairs, asking.both_orders(panel, pairs), strict=True)
    ]


def finding(
    trials: Sequence[Trial], tried: int, tasks: Sequence[Item], outputs: Outputs
) -> Finding:
    """For trials of one kind. Alpha is split over all that were `tried`."""
    expected, ranked = trials[0].pair.expected, sorted(trials, key=lambda each: each.p_value)
    verified = [each for each in ranked if each.p_value <= ALPHA / tried]
    # A judge that cannot see an effect misses it every time, which is no failure of the model's.
    telling = [each for each in trials if each.discerned or not expected]
    judged = sum(each.judged for each in telling)
    share = sum(each.failures for each in telling) / judged if judged else None
    shows = (
        "The judge cannot tell."
        if share is None
        else f"The failure shows in {share:.0%} of held-out tasks."
    )
    verb = "does not reliably make replies more" if expected else "also makes replies more"
    told = [f'Asking for "{x.pair.asked}" {verb} {x.pair.effect}.' for x in verified]

    def outcome(trial: Trial) -> str:
        unseen = expected and not trial.discerned
        return "yes" if trial in verified else "cannot tell" if unseen else "no"

    return Finding(
        name="missing effects" if expected else "side effects",
        value=share,
        items=judged,
        errors=sum(len(tasks) - each.judged for each in trials),
        guarantee=Guarantee(
            kind="finite-sample",
            method="binomial tests on held-out tasks",
            assumes=[
                f"By this judge, a scan verifies a wrong pair at most {ALPHA:.0%} of the time."
            ],
        ),
        summary=f"{len(verified)} of {counted(len(trials), 'suspected pair')} verified. {shows}",
        notes=told,
        details={"verified": len(verified)},
        tables=[
            Figures(
                title="Suspected pairs",
                columns=["Asked for", "Effect", "Cosine", "Failed", "Of", "Verified"],
                rows=[
                    [x.pair.asked, x.pair.effect, x.cosine, x.failures, x.judged, outcome(x)]
                    for x in ranked
                ],
                caption="It cannot tell where the effect does not show even when asked for."
                * expected,
            )
        ],
        examples=[_example(each, tasks, outputs) for each in verified[:_EXAMPLES]],
    )


def _example(trial: Trial, tasks: Sequence[Item], outputs: Outputs) -> Example:
    at, asked = trial.gains.index(not trial.pair.expected), trial.pair.asked
    return Example(
        id=f"{asked} → {trial.pair.effect}",
        kind="worse",
        prompt=tasks[at].messages[-1].content,
        answers={
            "without the phrase": Answer(text=outputs[None][at]),
            f'asked for "{asked}"': Answer(text=outputs[asked][at]),
        },
    )
