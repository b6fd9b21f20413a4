"""What an online run's report says of its rounds."""

import time
from collections import Counter
from collections.abc import Mapping
from statistics import fmean

from assay.core.report import Curve, Finding
from assay.core.text import counted, figure
from assay.training.loop import Points
from assay.training.reporting import first_and_last, thinned

CHART = "rounds"
REWARD, KL, STALENESS = "reward", "KL", "staleness"
PROMPTS, REPLIES, TIED = "prompts", "replies", "prompts skipped as tied"
UNRATED, CUT_OFF = "replies that the reward failed on", "replies cut off"
_CURVES = {
    REWARD: ("Reward", "The mean over a round's replies, as they were sampled."),
    KL: ("KL from the starting model", "In nats a reply, from one reply to each prompt."),
}
_MOSTLY = 0.8


class Clock:
    """Times the rounds between the second and the last, when all stages are at work."""

    def __init__(self) -> None:
        self._rounds: list[tuple[float, float, float]] = []

    def round(self, asked: float, writing: float) -> None:
        """Call when the replies that were `asked` for at that time are in."""
        self._rounds.append((asked, time.monotonic(), writing))

    def figures(self) -> dict[str, float]:
        spans = list(zip(self._rounds[1:], self._rounds[2:], strict=False))
        if not spans:
            return {}
        return {
            "seconds a round": fmean(later[1] - now[1] for now, later in spans),
            "seconds writing a round": fmean(later[2] for _, later in spans),
            "seconds learning a round": fmean(later[0] - now[1] for now, later in spans),
        }


def finding(
    lines: Mapping[str, Points], counts: Counter[str], clock: Clock, generators: int
) -> Finding:
    found = Finding(name="online", details={x: n for x, n in counts.items() if n})
    found.details |= {"generators": generators, **clock.figures()}
    found.details["most rounds stale"] = int(
        max((v for _, v in lines.get(STALENESS, ())), default=0)
    )
    said = []
    for name, (title, caption) in _CURVES.items():
        if points := lines.get(name):
            first, last = first_and_last([value for _, value in points])
            said.append(f"The {name} went from {figure(first)} to {figure(last)}.")
            found.value = last if name == REWARD else found.value
            found.curves.append(Curve(title=title, caption=caption, lines={name: thinned(points)}))
    if counts[TIED] or not said:
        skipped = counted(counts[TIED], "was", "were")
        said.append(f"Of {counted(counts[PROMPTS], 'prompt')}, {skipped} skipped as tied.")
    if counts[UNRATED]:
        said.append(f"The reward failed on {counted(counts[UNRATED], 'reply', 'replies')}.")
    if counts[TIED] > _MOSTLY * counts[PROMPTS]:
        said.append("There was little to learn from. Raise `samples`, or use a finer reward.")
    if counts[UNRATED] or counts[TIED] > _MOSTLY * counts[PROMPTS]:
        found.details["alarm"] = "raised"
    if counts[CUT_OFF] > counts[REPLIES] / 2:
        found.notes.append(
            "Most replies were cut off. Raise `max_tokens`, or set `cut_off_reward`."
        )
    found.summary = " ".join(said)
    return found
