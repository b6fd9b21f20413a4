"""Outcomes in words and tables."""

import math
from collections.abc import Sequence

import numpy as np

from assay.certificates.trees.largest import Bracket
from assay.certificates.trees.proving import Outcome
from assay.certificates.trees.question import Question
from assay.certificates.trees.setting import Setting
from assay.certificates.trees.space import Choice, Variable
from assay.certificates.trees.witness import Witness
from assay.core.report import Figures, Finding, Guarantee
from assay.core.text import counted, shorten
from assay.data.table import cell_text
from assay.stats.arguments import Floats

_ROWS_SHOWN = 40
_ONLY_NAN = "No number means missing, as zero does in a sparse matrix; see --missing-value."
Value = int | float | str | None


def share(probability: float) -> str:
    """Rounded down, so that a confidence is never overstated."""
    return f"{math.floor(round(probability * 1000, 6)) / 10:g}%"


def subject(question: Question) -> str:
    names = [question.space.variables[at].name for at in question.free]
    return shorten(", ".join(names), 120) or "disagreement"


def verdict_finding(
    setting: Setting, question: Question, outcome: Outcome, confidence: float, near: int | None
) -> Finding:
    level, model = f"{100 * confidence:.6g}% confidence", question.grids[0].ensemble
    finding = Finding(name=subject(question), verdict=outcome.verdict)
    finding.details = {"confidence": confidence, "resolution": outcome.resolution}
    if outcome.witness is not None:
        show_witness(finding, setting, question, outcome.witness, near)
    elif outcome.verdict == "undecided":
        finding.summary = f"Neither proved nor refuted at {level}. {outcome.reason}"
    elif not model.base_known and not outcome.by_difference:
        finding.verdict = "undecided"
        finding.summary = (
            f"Nothing flips at {level} if the base score is 0.5, but that is not proved for "
            "others, and a dump does not hold it. Pass --base-score."
        )
    else:
        finding.summary = (
            f"Proved: changing only {finding.name} never turns one decision into another, both "
            f"with {level} or more."
            if question.one_model
            else f"Proved: the models never make different decisions, both with {level} or more."
        )
        finding.details["cases closed"] = outcome.cases
        finding.guarantee = _proof(setting)
        if question.one_model and not any(question.exposed):
            finding.notes.append(f"No tree tests {finding.name}.")
    return finding


def add_largest(
    finding: Finding, setting: Setting, question: Question, bracket: Bracket, near: int | None
) -> None:
    """The largest flip's confidence becomes the value, between a witness and a proof."""
    ceiling = math.ceil(round(bracket.ruled_out * 1000, 6)) / 10
    above = f"None reaches {ceiling:g}%." if ceiling < 100 else "No upper bound was proved."
    finding.details["ruled out from"] = bracket.ruled_out
    if bracket.witness is None:
        nothing = "No decision flips, at any confidence."
        finding.notes.append(nothing if bracket.never else f"No flip was found. {above}")
        return
    if finding.verdict != "fail":
        shown = Finding(name=finding.name)
        show_witness(shown, setting, question, bracket.witness, near)
        table = shown.tables[0]
        table.title, table.caption = "The largest flip", f"{shown.summary} {table.caption}".strip()
        finding.witness, finding.tables = shown.witness, [table]
    finding.value = bracket.reached
    finding.interval = (bracket.reached, max(bracket.ruled_out, bracket.reached))
    finding.notes.append(
        f"The largest flip found has {share(bracket.reached)} confidence both ways. {above}"
    )


def _blank_is_unknown(setting: Setting) -> bool:
    return any(grid.ensemble.missing_value is None for grid in setting.grids)


def _proof(setting: Setting) -> Guarantee:
    covered = "A proof covers all rows of finite numbers"
    if setting.observed is not None:
        covered = (
            "A proof covers all rows within the data's ranges, whole numbers and one-hot groups"
        )
    if any(limits.missing for limits in setting.ranges):
        covered += ", with missing values" + (" where the data has any" if setting.observed else "")
    else:
        covered += ", with no value missing"
    assumes = [f"{covered}."]
    if not (setting.observed or setting.ranges[0].missing) and _blank_is_unknown(setting):
        assumes.append(_ONLY_NAN)
    if any(setting.labels.values()):
        assumes.append("Categories are among those that the model lists.")
    if len(setting.grids) == 1:
        assumes.append("It says nothing of other features that stand in for these.")
    return Guarantee(kind="proof", method="bounds and CP-SAT", assumes=assumes)


def show_witness(
    finding: Finding, setting: Setting, question: Question, witness: Witness, near: int | None
) -> None:
    variables, models = question.space.variables, [grid.ensemble for grid in question.grids]
    decisions = [
        f"class {model.classes[chances.argmax()]} ({share(chances.max())})"
        for model, chances in zip(models, witness.probabilities, strict=True)
    ]
    shown = [[_shown(setting, each, row) for row in witness.rows] for each in variables]
    changed = [at for at in question.free if shown[at][0] != shown[at][1]]
    steps = " and ".join(
        f"{variables[at].name} from {shown[at][0]} to {shown[at][1]}" for at in changed
    )
    finding.summary = (
        f"Changing {shorten(steps, 300)} turns {decisions[0]} into {decisions[1]}."
        if question.one_model
        else f"On one row, the old model gives {decisions[0]} and the new one {decisions[1]}."
    )
    finding.witness = [_values(setting, row) for row in witness.rows]
    checker = {x.library if x.native else "assay's reading of the trees" for x in models}
    guessed = ["The base score is 0.5. A dump does not hold it; pass --base-score."]
    unsure = setting.observed is None and _blank_is_unknown(setting)
    finding.guarantee = Guarantee(
        kind="proof",
        method="a witness, checked on the model",
        assumes=guessed * (not models[0].base_known) + [_ONLY_NAN] * unsure,
    )
    finding.details["checked by"] = " and ".join(sorted(checker))
    columns = ["First row", "Second row"] if question.one_model else ["Row"]
    lines = [[each.name, *shown[at][: len(columns)]] for at, each in enumerate(variables)]
    apart: list[int] = []
    if setting.observed is not None and near is not None:
        real = [_shown(setting, each, setting.observed.rows[near]) for each in variables]
        apart = min(
            ([at for at in range(len(real)) if real[at] != shown[at][side]] for side in (0, 1)),
            key=len,
        )
        where = setting.observed.table.where(near)
        names = shorten(", ".join(variables[at].name for at in apart), 200)
        finding.notes.append(
            f"The nearest real row is {where}, which differs in {names}."
            if apart
            else f"{'One of the rows' if question.one_model else 'The row'} is real: {where}."
        )
        finding.details |= {"nearest row": near, "features unlike it": len(apart)}
        if apart:
            columns.append("Nearest real row")
            lines = [[*line, real[at] if at in apart else ""] for at, line in enumerate(lines)]
    elif setting.observed is None:
        finding.notes.append("These values may not occur. --data keeps them within real ranges.")
    order = list(dict.fromkeys([*changed, *apart, *range(len(lines))]))
    finding.tables = [_table(columns, [lines[at] for at in order])]


def _table(columns: list[str], lines: Sequence[Sequence[str]]) -> Figures:
    hidden = len(lines) - _ROWS_SHOWN
    return Figures(
        title="The witness",
        columns=["Feature", *columns],
        rows=[list(line) for line in lines[:_ROWS_SHOWN]],
        caption=f"report.json has {counted(hidden, 'more feature')}." if hidden > 0 else "",
    )


def _shown(setting: Setting, variable: Variable, row: Floats) -> str:
    values = row[variable.members]
    if isinstance(variable, Choice):
        member = setting.space.features[variable.members[values.argmax()]]
        short = member[len(variable.name) + 1 :] if member.startswith(variable.name) else member
        return short if values.any() else "none of its columns"
    if np.isnan(values[0]):
        return "missing"
    labels = setting.labels.get(variable.members[0])
    return cell_text(labels[int(values[0])] if labels else float(values[0]))


def _values(setting: Setting, row: Floats) -> dict[str, Value]:
    """The row as its library takes it in an array."""
    as_labels = all(grid.ensemble.takes_labels for grid in setting.grids)

    def value(at: int, number: float) -> Value:
        if math.isnan(number):
            return None
        if as_labels and setting.labels.get(at):
            return setting.labels[at][int(number)]
        return int(number) if number.is_integer() and abs(number) < 2**53 else number

    return {name: value(at, float(row[at])) for at, name in enumerate(setting.space.features)}
