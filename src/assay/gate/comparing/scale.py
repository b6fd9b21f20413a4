"""The range and direction of the scores in two sets of results."""

import math

from assay.checks.base import Scale
from assay.core.errors import InputError
from assay.core.text import shorten
from assay.gate.comparing.sources import Pair


def scale_of(
    pair: Pair,
    given: tuple[float, float] | None,
    lower_is_better: bool,
    tolerance: float | None,
    warnings: list[str],
) -> Scale:
    stated = {each.lower_is_better for each in pair} - {None}
    if len(stated) > 1 or (lower_is_better and stated == {False}):
        raise InputError(
            f"The results and the options disagree on whether a lower {pair[0].name} is better. "
            "Leave out --lower-is-better, or pick another --metric."
        )
    stored = _stored_scale(pair, given)
    scale = stored or Scale(*given or (0.0, 1.0), lower_is_better or True in stated)
    if not (stray := _first_outside(pair, scale)):
        return scale
    if stored or given:
        raise InputError(f"{stray}. Correct it, or state the true range with --range LO HI.")
    if tolerance is None or pair[0].in_percent != pair[1].in_percent:
        mixed = pair[0].in_percent != pair[1].in_percent
        other = (
            "Only one side has % signs: for percentages, that is 0 100."
            if mixed
            else ("If there is no bound, pass --tolerance for a t interval.")
        )
        raise InputError(f"{stray}. State the true range with --range LO HI. {other}")
    warnings.append(
        f"{stray}, so the scores were taken as unbounded. The t interval used instead can err "
        "badly on small or skewed samples; if there is a range, pass --range."
    )
    return Scale(-math.inf, math.inf, scale.lower_is_better)


def _stored_scale(pair: Pair, given: tuple[float, float] | None) -> Scale | None:
    stored = [each.scale for each in pair if each.scale]
    if not stored:
        return None
    if stored[0]["measure"] != stored[-1]["measure"]:
        raise InputError(
            f"The runs scored {pair[0].name} differently: by {stored[0]['measure']}, and by "
            f"{stored[-1]['measure']}. Use `assay audit`, which scores both models alike."
        )
    scale = Scale(**{key: value for key, value in stored[0].items() if key != "measure"})
    if given and tuple(given) != (scale.low, scale.high):
        raise InputError("An assay run knows its own range. Leave out --range.")
    return scale


def _first_outside(pair: Pair, scale: Scale) -> str | None:
    for each in pair:
        if (outside := scale.excludes(each.scores)).any():
            row = int(outside.argmax())
            return (
                f"In {each.source}, id {shorten(each.ids[row])} has the {each.name} "
                f"{each.scores[row]:g}, outside {scale.low:g} to {scale.high:g}"
            )
    return None
