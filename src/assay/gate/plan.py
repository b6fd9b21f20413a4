"""Settle, before any reply, which items a check will use and in what order."""

from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field

from assay.checks.base import Check, Trial
from assay.checks.spec import CheckSpec
from assay.core.errors import InputError, suggest
from assay.core.messages import images_in
from assay.core.text import counted, shorten
from assay.data.suite import Suite
from assay.data.table import plain_name
from assay.gate.config import RunConfig
from assay.gate.panel import RunPanel
from assay.gate.units import Unit, form_units, shuffled, split_reserve
from assay.models.requests import Request, turns_of
from assay.stats.arguments import resolve_tolerance


@dataclass
class Plan:
    spec: CheckSpec
    suite: Suite
    check: Check
    tolerance: float
    seed: int
    units: list[Unit]
    """In the order in which they enter the test."""
    reserved: list[Unit]
    set_aside: list[int] = field(default_factory=list)
    notes: list[str] = field(default_factory=list)
    horizon: int | None = None
    """The number of units that the bets are sized for, where that is not all of them."""

    @property
    def name(self) -> str:
        return self.spec.name

    @property
    def measure(self) -> str:
        """Equal for checks whose scores can be compared."""
        options = self.spec.model_dump(mode="json")["scorer_options"] or None
        parts = (self.spec.scorer_name(self.suite), options, self.check.method, self.check.unit)
        return ", ".join(str(part) for part in parts if part)

    def trial(self, position: int, sample: int = 0) -> Trial:
        return Trial(self.check.items[position], sample, self.seed)

    def opening_requests(self, units: Iterable[int]) -> Iterator[Request]:
        """For every sample of every row of the units with these numbers."""
        for position in (at for unit in units for at in self.units[unit].positions):
            for sample in range(self.check.samples):
                yield self.check.opening_request(self.trial(position, sample))

    def uses(self) -> dict[int, tuple[str, int | None]]:
        uses: dict[int, tuple[str, int | None]] = dict.fromkeys(self.set_aside, ("set-aside", None))
        for use, units in (("tested", self.units), ("reserved", self.reserved)):
            uses |= {at: (use, order) for order, unit in enumerate(units) for at in unit.positions}
        return uses


def draft_plan(spec: CheckSpec, suite: Suite, config: RunConfig) -> Plan:
    """Everything that can be validated without a model."""
    check = spec.build(suite)
    wanted = check.scale.tolerance if spec.tolerance is None else spec.tolerance
    tolerance = resolve_tolerance(wanted, check.scale.largest_change)
    slice_columns(suite, spec.slices)
    used, reserved = split_reserve(form_units(check.items), check.items, config.reserve)
    if not used:
        raise InputError(f"--reserve {config.reserve:g} leaves nothing of {spec.name}. Lower it.")
    units = shuffled(used, config.seed)
    return Plan(spec, suite, check, tolerance, config.seed, units, reserved, notes=[*suite.notes])


def slice_columns(suite: Suite, names: list[str]) -> list[str]:
    """The suite's own spelling of each name."""
    own = {plain_name(column): column for column in suite.items[0].row}
    for name in names:
        if plain_name(name) not in own:
            advice = suggest(name, own.values())
            raise InputError(f"{suite.source} has no column {name!r} to slice by. {advice}")
    return [own[plain_name(name)] for name in names]


def fit_to_models(plan: Plan, panel: RunPanel) -> None:
    """Choose how to score, and set aside items that are too long for every model."""
    plan.check.prepare(panel)
    positions = sorted(at for unit in plan.units for at in unit.positions)
    overflows: dict[int, list[str]] = {}
    for at in positions:
        request = plan.check.opening_request(plan.trial(at))
        if images_in(plan.check.items[at].messages) and not images_in(turns_of(request)):
            raise InputError(
                f"{plan.check.items[at].place} has an image, which this scorer would not show to "
                "the model. Pick another, or leave the images out with --column image="
            )
        try:
            found = (
                model.overflow(panel.adapted(role, request)) for role, model in panel.models.items()
            )
            if reasons := list(filter(None, found)):
                overflows[at] = reasons
        except InputError as error:
            raise InputError(f"{plan.check.items[at].place}: {error}") from None
    if 2 * len(overflows) > len(positions):
        at, reasons = next(iter(overflows.items()))
        raise InputError(
            f"{len(overflows):,} of {counted(len(positions), 'prompt')} in {plan.name} are too "
            f"long, such as {plan.check.items[at].place}: {reasons[0]}. Shorten them, or pass "
            "--window if the model takes more."
        )
    aside = {at for at, reasons in overflows.items() if len(reasons) == len(panel.models)}
    for rows, fate in (
        (sorted(aside), "too long for every model, and set aside"),
        (sorted(overflows.keys() - aside), "too long for one model, which counts as its error"),
    ):
        if rows:
            example = f"{shorten(plan.check.items[rows[0]].id)}: {overflows[rows[0]][0]}"
            plan.notes.append(f"{counted(len(rows), 'row is', 'rows are')} {fate} (id {example}).")
    plan.set_aside = sorted(aside)
    kept = (Unit(u.key, tuple(at for at in u.positions if at not in aside)) for u in plan.units)
    plan.units = [unit for unit in kept if unit.positions]
