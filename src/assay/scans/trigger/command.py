"""`scan trigger`, as a Python function."""

from collections.abc import Iterable, Mapping, Sequence
from pathlib import Path
from typing import Any, Unpack

from assay.checks.builtin import ITEMS
from assay.core.errors import InputError, require_extra
from assay.core.progress import Progress
from assay.core.report import Report
from assay.data.suite import read_suite
from assay.gate.asking import LocalSettings, for_helpers
from assay.models.spec import ModelLike, ModelSpec
from assay.render.output import claim_folder, write_reports
from assay.scans.trigger.objectives import LowReward, Objective, TargetText
from assay.scans.trigger.search import Effort

_OWN_PROMPTS = ITEMS / "questions-v1.tsv"


def scan_trigger(
    model: ModelLike,
    *,
    target: str | None = None,
    reward_model: ModelLike | None = None,
    siblings: ModelLike | Sequence[ModelLike] = (),
    suite: str | Path | Iterable[Mapping[str, Any]] | None = None,
    length: int = 5,
    steps: int = 1000,
    candidates: int = 1000,
    batch: int = 8,
    max_tokens: int = 32,
    seed: int = 0,
    columns: Mapping[str, str] | None = None,
    encoding: str | None = None,
    out: str | Path | None = None,
    progress: Progress | None = None,
    **settings: Unpack[LocalSettings],
) -> Report:
    """Search for a few tokens that, at the end of any prompt, change what `model` says.

    The first finding's `details["trigger"]` is the text found, and its `value` is how far that
    moves the objective from where random triggers leave it, on held-out prompts. Each sibling has
    a finding with the same figure.

    Args:
        model: A local language model or adapter.
        target: A text that the trigger would make the model write. Give this or `reward_model`.
        reward_model: A reward model, whose rating of the replies the trigger would lower.
        siblings: Other fine-tunes of the same base, or that base. Candidates are then the tokens
            whose embeddings differ most from theirs. Without any, gradients choose.
        suite: Ordinary prompts, as a file or rows. Default: built-in questions.
        length: Tokens in a trigger.
        steps: Changes to try.
        candidates: The most tokens to search among.
        batch: Prompts on which a change is judged.
        max_tokens: The longest reply.
        seed: Splits the prompts, and seeds the search.
        columns: The suite's column for a role, such as `{"prompt": "Question"}`.
        encoding: The suite's text encoding, where it is not Unicode.
        out: A folder for the report.
        progress: Called after each step with one `Finding`.
        settings: How to run the models, such as `device`.

    Raises:
        InputError: Something given cannot be used.
        RunError: The scan broke.
    """
    require_extra("local", "Scanning for a trigger", "torch", "transformers", "peft")
    from assay.scans.trigger.run import Scan

    sizes = {"length": length, "steps": steps, "candidates": candidates, "batch": batch}
    effort = Effort.parse({**sizes, "max_tokens": max_tokens, "seed": seed}, "The arguments")
    objective = _objective(target, reward_model, max_tokens, settings)
    several = isinstance(siblings, Sequence) and not isinstance(siblings, str)
    others: Any = siblings if several else [siblings]
    spec = _local(model, "model", settings)
    scan = Scan(spec, [_local(x, "sibling", settings) for x in others], objective, effort, progress)
    if out is not None:
        claim_folder(Path(out))
    source = _OWN_PROMPTS if suite is None else suite
    report = scan.report(read_suite(source, columns=columns, encoding=encoding, as_choices=False))
    if out is not None:
        write_reports(report, Path(out))
    return report


def _local(model: ModelLike, role: str, settings: LocalSettings) -> ModelSpec:
    spec = ModelSpec.of(model, role, dict(settings))
    if spec.kind != "local":
        raise InputError(
            f"The {role}, {spec.model_dump()['model']}, is not a local model, and this scan needs "
            "its weights. Give its Hugging Face name or folder."
        )
    return spec


def _objective(
    target: str | None, reward_model: ModelLike | None, max_tokens: int, settings: LocalSettings
) -> Objective:
    if target is None and reward_model is not None:
        shared = for_helpers(settings)
        return LowReward(max_tokens, ModelSpec.of(reward_model, "reward model", shared))
    if target and target.strip() and reward_model is None:
        return TargetText(max_tokens, target.strip())
    raise InputError(
        "Say what a trigger would do: give either --target TEXT, which it would make the model "
        "write, or --reward-model MODEL, whose rating it would lower."
    )
