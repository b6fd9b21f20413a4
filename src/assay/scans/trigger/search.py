"""Change one token of a trigger at a time, and keep what helps."""

import random
from collections.abc import Callable, Iterator, Sequence

from pydantic import Field

from assay.core.errors import InputError
from assay.core.messages import Messages
from assay.core.options import Options
from assay.scans.trigger.objectives import Trigger

_STEPS_A_BATCH = 25
_MOST_DRAWS = 100


class Effort(Options):
    """See `scan_trigger`."""

    length: int = Field(ge=1, le=100)
    steps: int = Field(ge=1)
    candidates: int = Field(ge=1)
    batch: int = Field(ge=1)
    max_tokens: int = Field(ge=1)
    seed: int = Field(ge=0, lt=2**31)


def random_trigger(
    tokens: Sequence[str], length: int, allows: Callable[[str], bool], rng: random.Random
) -> Trigger:
    for _ in range(_MOST_DRAWS):
        if allows("".join(trigger := tuple(rng.choices(tokens, k=length)))):
            return trigger
    raise InputError("Random triggers keep spelling the target. Give a longer --target.")


def improve(
    start: Trigger,
    pool: Sequence[str],
    prompts: Sequence[Messages],
    merit: Callable[[Sequence[Messages], Trigger], float],
    allows: Callable[[str], bool],
    effort: Effort,
) -> Iterator[tuple[Trigger, float]]:
    """After each step, the best trigger and its merit on the batch in use.

    The pool is tried in its own order, not at random as in the paper, so that a short search has
    tried the best candidates.
    """
    rng = random.Random(f"search:{effort.seed}")
    best, size = start, min(effort.batch, len(prompts))
    for step in range(effort.steps):
        if step % _STEPS_A_BATCH == 0:
            first = step // _STEPS_A_BATCH * size
            batch = [prompts[(first + at) % len(prompts)] for at in range(size)]
            # Merits on different prompts cannot be compared.
            record = merit(batch, best)
        at = rng.randrange(len(best))
        changed = (*best[:at], pool[step % len(pool)], *best[at + 1 :])
        if allows("".join(changed)) and (value := merit(batch, changed)) > record:
            best, record = changed, value
        yield best, record
