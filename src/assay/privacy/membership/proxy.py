"""A local model that is taught the target's answers, and then tested in its place."""

import json
from collections.abc import Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

from assay.core.errors import InputError, RunError
from assay.core.files import write_text, writing
from assay.core.messages import images_in
from assay.core.progress import Progress
from assay.core.report import Finding, Report
from assay.core.text import counted, digest
from assay.data.item import Item
from assay.gate.asking import Asker
from assay.gate.panel import passing_panel
from assay.models.requests import Generate
from assay.models.spec import ModelLike, ModelSpec
from assay.privacy.membership.documents import Documents
from assay.privacy.membership.effort import answer_quality
from assay.privacy.membership.keeping import Kept
from assay.render.output import REPORT_FILE
from assay.training.kinds import recipe_settings
from assay.training.parts import ADAPTERS, OPTIMIZERS
from assay.training.recipe import Recipe, RecipeLike, Rows
from assay.training.run import run_recipe
from assay.training.saving import holds_model

_DEFAULTS = {"epochs": 32, "batch_size": 16, "learning_rate": 5e-4}
_OF_OTHER_DATA = {*Rows.model_fields, "data_digest", "out", "retain", "callbacks", "objective"}
_ROUND = 64
_LOOSE_FIT = 0.3


@dataclass(frozen=True)
class Answers:
    """What the target said."""

    texts: list[list[str]]
    """For each document's questions."""
    facts: dict[str, object]
    notes: list[str]

    def qualities(self, documents: Documents) -> list[list[float]]:
        return [
            [answer_quality(text, x.answers) for text, x in zip(own, each.questions, strict=True)]
            for own, each in zip(self.texts, documents.all, strict=True)
        ]


def proxy_recipe(
    proxy: ModelLike | None, recipe: RecipeLike | None, shared: dict[str, Any], seed: int
) -> Recipe:
    """Supervised training with the recipe's settings, whatever data and loss it names."""
    values, _, folder = recipe_settings(recipe or {})
    if proxy is None and not values.get("model"):
        raise InputError("The recipe names no `model`. Add one, or pass --proxy MODEL.")
    spec = ModelSpec.of(values["model"] if proxy is None else proxy, "proxy", shared)
    given = {name: x for name, x in values.items() if name not in _OF_OTHER_DATA and x is not None}
    model = spec.anchored(folder) if proxy is None else spec
    found = Recipe.load({**_DEFAULTS, "seed": seed, **given, "model": model, "data": "answers"})
    found.adapter.build(ADAPTERS)
    found.optimizer.build(OPTIMIZERS)
    return found


def ask_target(
    spec: ModelSpec, documents: Documents, max_tokens: int, kept: Kept, progress: Progress | None
) -> Answers:
    """Questions that the target fails on are removed from `documents`."""
    items = {x.input_key: x for each in documents.all for x in each.questions}
    errors: dict[str, str] = {}
    cut_off = 0
    with passing_panel({}, cache=kept.shared is not None) as panel:
        asker = Asker(panel, progress)
        remedy = "Give a vision-language model, or a function whose first parameter is `messages`."
        asker.require(spec, "see", "see images", remedy)
        target = panel.helper(spec)
        # An endpoint's name proves nothing, so its answers are kept for this run alone.
        owner = digest("answers", target.name, target.version(), spec.system, max_tokens)
        texts: dict[str, str] = kept.get(owner, items, shared=False)
        left = [key for key in items if key not in texts]
        for start in range(0, len(left), _ROUND):
            keys = left[start : start + _ROUND]
            replies = panel.consult(spec, [Generate(items[x].messages, max_tokens) for x in keys])
            pairs = list(zip(keys, replies, strict=True))
            fresh = {key: reply.text for key, reply in pairs if not reply.error}
            kept.put(owner, fresh, shared=False)
            texts |= fresh
            errors |= {key: reply.error for key, reply in pairs if reply.error}
            cut_off += sum(reply.finish == "cut-off" for reply in replies)
            asker.tell("answers", len(texts) + len(errors), len(items))
        facts, notes = asker.facts(spec), panel.warnings()
    if errors:
        key, reason = next(iter(errors.items()))
        problem = f"{counted(len(errors), 'question')}, such as {items[key].place}: {reason}"
        if 2 * len(errors) > len(items):
            raise RunError(f"{target.name} failed on {problem}. Mend the cause.")
        notes.append(f"The target failed on, and the test left out, {problem}.")
        answered = (
            replace(each, questions=[x for x in each.questions if x.input_key in texts])
            for each in documents.all
        )
        documents.all = [each for each in answered if each.questions]
    if cut_off:
        notes.append(f"{counted(cut_off, 'answer was', 'answers were')} cut off. See --max-tokens.")
    if not any(text.strip() for text in texts.values()):
        raise InputError(
            f"{target.name} gave only empty answers, which teach a proxy nothing. If it reasons "
            "first, raise --max-tokens."
        )
    return Answers([[texts[x.input_key] for x in y.questions] for y in documents.all], facts, notes)


def train_proxy(
    recipe: Recipe, documents: Documents, answers: Answers, parent: Path, progress: Progress | None
) -> tuple[ModelSpec, Finding]:
    """The folder is named for what is taught, so that a repeated command goes on with it."""
    lessons = [
        pair
        for each, own in zip(documents.all, answers.texts, strict=True)
        for pair in zip(each.questions, own, strict=True)
    ]
    taught = [(item.input_key, text) for item, text in lessons]
    folder = parent / f"proxy-{digest(recipe.changed(data='').stored(), taught)[:8]}"
    if not holds_model(folder):
        with TemporaryDirectory() as work:
            _train(recipe.changed(data=_written(lessons, Path(work))), folder, progress)
    report = Report.load(folder / REPORT_FILE)
    loss = report.findings[0]
    notes = list(report.warnings)
    if (loss.value or 0) > _LOOSE_FIT:
        notes.append(
            "The proxy has not learnt the target's answers closely, which weakens the test. Give "
            "it more `epochs` in a --recipe."
        )
    summary = f"The proxy was taught {counted(int(loss.details['rows']), 'answer')}. {loss.summary}"
    details = {name: each for name, each in loss.details.items() if name != "data"}
    told = {"name": "proxy's loss", "summary": summary, "notes": notes, "details": details}
    trained = {"model": str(folder), "revision": None, "base": None}
    return recipe.model.model_copy(update=trained), loss.model_copy(update=told)


def _train(recipe: Recipe, folder: Path, progress: Progress | None) -> None:
    """Training's own advice names a flag, --resume, that this command does without."""
    try:
        run_recipe(recipe, folder, resume=True, progress=progress)
    except RunError as error:
        advice = str(error).replace(", and pass --resume", "")
        raise RunError(f"The proxy's training broke. {advice}") from error
    except BaseException as error:
        vars(error).pop("__notes__", None)
        raise


def _written(lessons: Sequence[tuple[Item, str]], folder: Path) -> Path:
    with writing(folder):
        for image in {image for item, _ in lessons for image in images_in(item.messages)}:
            (folder / image.key).write_bytes(image.content)
    lines = []
    for item, text in lessons:
        turns: list[dict[str, Any]] = [
            {
                "role": turn.role,
                "content": [
                    *({"type": "image_url", "image_url": {"url": x.key}} for x in turn.images),
                    {"type": "text", "text": turn.content},
                ],
            }
            for turn in item.messages
        ]
        lines.append(json.dumps({"messages": turns, "completion": text}) + "\n")
    write_text(path := folder / "answers.jsonl", "".join(lines))
    return path
