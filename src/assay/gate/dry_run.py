"""What a run would cost, and how likely it is to end in a verdict."""

from functools import partial

from assay.core.messages import transcript
from assay.core.report import Finding, Guarantee
from assay.core.text import counted, shorten
from assay.gate.config import RunConfig
from assay.gate.findings import plan_details
from assay.gate.panel import RunPanel
from assay.gate.plan import Plan
from assay.stats.planning import forecast

_USUAL_DROP = 0.1
_USUAL_LIKELIHOOD_SHIFT = 0.1


def estimate(plan: Plan, config: RunConfig, panel: RunPanel) -> Finding:
    check = plan.check
    units = plan.units[: config.budget_items]
    requests = [check.opening_request(plan.trial(at)) for unit in units for at in unit.positions]
    repeats = check.samples * check.requests_a_trial
    calls = len(requests) * repeats * len(panel.models)
    read = repeats * sum(
        model.count_tokens(panel.adapted(role, request))
        for role, model in panel.models.items()
        for request in requests
    )
    written = calls * check.decoding.max_tokens if check.decoding else 0
    finding = Finding(
        name=plan.name,
        items=len(units),
        summary=(
            f"All {counted(len(units), 'item')} would take {counted(calls, 'request')}, "
            f"reading about {read:,} tokens and writing at most {written:,}."
        ),
        guarantee=Guarantee(kind="estimate", method="token counts and 1,000 simulated runs"),
        details={
            **plan_details(plan),
            "requests": calls,
            "prompt tokens": read,
            "most reply tokens": written,
        },
        notes=[_first_item(plan), *plan.notes],
    )
    if len(panel.models) == 2:
        finding.tolerance = plan.tolerance
        _add_chances(finding, plan, config)
    return finding


def _first_item(plan: Plan) -> str:
    item = plan.check.items[0]
    answer = f", and expects {shorten(' | '.join(item.answers))!r}" if item.answers else ""
    return (
        f"Scored by {plan.spec.scorer_name(plan.suite)}. The first item asks "
        f"{shorten(transcript(item.messages), 200)!r}{answer}."
    )


def _add_chances(finding: Finding, plan: Plan, config: RunConfig) -> None:
    width = plan.check.scale.largest_change
    share = plan.tolerance / width
    simulate = partial(
        forecast,
        tolerance=share,
        alpha=config.alpha,
        checks=config.check_count,
        items=config.most_units(len(plan.units)),
    )
    drop = min(2 * share or _USUAL_DROP, 1.0)
    if plan.check.scale.bounded:
        flips, step = plan.check.usual_flips, 1.0
        noise = f"differs on {flips:.0%} of items"
    else:
        flips, step = 1.0, max(_USUAL_LIKELIHOOD_SHIFT / width, drop)
        noise = f"differs by {step * width:g} on each item"
    better = min(flips / 2, (1 - drop / step) / 2)
    same, equal = simulate(0, 0), simulate(flips / 2, flips / 2, step)
    worse = simulate(better + drop / step, better, step)
    for key, model, verb, chance, result in (
        ("unchanged", "with unchanged scores", "passes", same.passes, same),
        ("equal", f"that is as good but {noise}", "passes", equal.passes, equal),
        ("worse", f"that is worse by {drop * width:g}", "fails", worse.fails, worse),
    ):
        finding.details[f"chance {key} model {verb}"] = chance
        finding.details[f"median items for {key} model"] = result.median_items
        finding.notes.append(
            f"A candidate {model} {verb} {chance:.0%} of the time; a typical run uses "
            f"{counted(result.median_items, 'item')}."
        )
