"""Pairs of scores from asking two models fresh prompts."""

import logging
import time
from collections.abc import Generator
from contextlib import closing

import numpy as np

from assay.core.errors import InputError
from assay.gate.config import RunConfig
from assay.gate.panel import RunPanel
from assay.gate.plan import Plan, draft_plan, fit_to_models
from assay.gate.runner import score_units
from assay.gate.scores import Scores
from assay.gate.store import RunStore
from assay.gate.watching.monitor import Batch, WatchState
from assay.gate.watching.streams import rescaled
from assay.models.loading import opener_for


def polling_plan(config: RunConfig) -> Plan:
    if len(config.checks) > 1:
        raise InputError("A watch follows one check. Pick it with --suite NAME.")
    return draft_plan(config.checks[0], config.checks[0].read(), config)


def polled_batches(
    config: RunConfig, plan: Plan, state: WatchState, *, size: int, every: float, follow: bool
) -> Generator[Batch]:
    """Ask `size` unused prompts at a time, until there are none or, with `follow`, for ever."""
    opener = opener_for(config.ray, config.replicas)
    with (
        closing(RunStore.create(None, {}, {})) as replies,
        # A watch asks what a model says now, so nothing may come from the cache.
        closing(
            RunPanel(config.models, replies, cache=False, connect=True, opener=opener)
        ) as panel,
    ):
        panel.connect()
        while True:
            fit_to_models(plan, panel)
            # A group that gains a row keeps its old rows' keys, and so is still known as used.
            keys = [
                [plan.check.items[at].input_key for at in unit.positions] for unit in plan.units
            ]
            fresh = [at for at, own in enumerate(keys) if not state.seen(own)]
            for start in range(0, len(fresh), size):
                time.sleep(every if start else 0)
                chosen = fresh[start : start + size]
                scores = Scores.of(
                    score_units(plan, chosen, panel), list(config.models), plan.check.scale
                )
                # A plain mean, so that one missing score leaves the unit's score missing.
                sizes = np.bincount(scores.units)
                pairs = np.column_stack(
                    [np.bincount(scores.units, v) / sizes for v in scores.by_role.values()]
                )
                yield Batch(
                    rescaled(pairs, plan.check.scale, lambda _: "A poll"),
                    [plan.units[at].key for at in chosen],
                )
                replies.reset()
            logging.getLogger(__name__).info(
                "Every prompt in %s has been used. Add more.", plan.name
            )
            if not follow:
                return
            time.sleep(max(every, 1))
            try:
                plan = polling_plan(config)
            except InputError as error:  # It may be half written.
                logging.getLogger(__name__).info("Cannot read the suite just now: %s", error)
