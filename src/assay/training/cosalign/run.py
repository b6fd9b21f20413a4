"""From prompts to pairs, and from those to a model that follows its config."""

from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path
from random import Random

from assay.checks.builtin.configs.categories import CATEGORY_NAMES, Categories
from assay.core.errors import InputError
from assay.core.files import write_text
from assay.core.messages import images_in
from assay.core.progress import Progress
from assay.core.report import Finding, Report
from assay.core.text import counted, digest
from assay.data.suite import read_suite
from assay.data.table import plain_name
from assay.data.training_rows import TrainingRow, read_training_data
from assay.gate.asking import Asker
from assay.gate.panel import passing_panel
from assay.training.cosalign.pairing import Prompt, pairs
from assay.training.cosalign.recipe import CoSAlign
from assay.training.cosalign.replies import Collector
from assay.training.workshop import (
    PAIRS_FILE,
    Workshop,
    stage_settings,
    staged_learner,
    workshop,
    write_rows,
)

_ACCOUNT = "pairs.json"


def run_cosalign(
    recipe: CoSAlign, folder: Path, *, resume: bool, progress: Progress | None
) -> Report:
    known, notes = Categories(recipe.categories), list[str]()
    if recipe.judge is None:
        known.require_keywords("name a `judge`.")
    prompts, labelled = _prompts(recipe, known, notes)
    learner = staged_learner(recipe)
    inputs = digest(
        [(x.messages, list(map(repr, x.categories))) for x in prompts], list(map(repr, known.all))
    )
    with workshop(recipe, folder, inputs, resume=resume, progress=progress) as shop:
        if not (shop.work / _ACCOUNT).is_file():
            _make_pairs(recipe, known, prompts, labelled, shop)
        findings = [Finding.model_validate_json((shop.work / _ACCOUNT).read_bytes())]
        rows, model = read_training_data(shop.work / PAIRS_FILE, pairs=True).rows, recipe.model
        if recipe.sft is not None:
            best = {row.messages: replace(row, rejected=None) for row in reversed(rows)}
            settings = stage_settings(recipe, recipe.sft, first=True, last=False)
            model, own = shop.train("sft", model, list(best.values()), settings)
            findings += own
        settings = stage_settings(recipe, recipe.dpo, first=recipe.sft is None, last=True)
        settings["objective"] = {"name": "dpo", "beta": recipe.beta}
        model, own = shop.train("dpo", model, rows, settings)
        shop.warnings += notes
        summary = f"Trained on {counted(len(rows), 'pair')}, which are in {PAIRS_FILE}."
        report = shop.report(summary, findings + own, learner)
        shop.deliver(model, report, [PAIRS_FILE])
    return report


def _prompts(recipe: CoSAlign, known: Categories, notes: list[str]) -> tuple[list[Prompt], bool]:
    """And whether the file gives their categories."""
    columns = dict(recipe.columns)
    names = {plain_name(columns.pop("categories"))} if "categories" in columns else CATEGORY_NAMES
    suite = read_suite(
        recipe.data,
        columns=columns,
        encoding=recipe.encoding,
        as_choices=False,
        other_names=list(names),
    )
    column = next((each for each in suite.items[0].row if plain_name(each) in names), None)
    if column is None and "categories" in recipe.columns:
        raise InputError(
            f"{suite.source} has no column {recipe.columns['categories']!r}. Check `columns`."
        )
    for item in suite.items:
        if images_in(item.messages):
            raise InputError(
                f"{item.place} has an image, and this recipe takes only text. Remove it."
            )
    notes += suite.notes
    prompts = [
        Prompt(x.messages, known.named(x.row[column], x.place) if column else ())
        for x in suite.items
    ]
    return prompts, column is not None


def _make_pairs(
    recipe: CoSAlign, known: Categories, prompts: Sequence[Prompt], labelled: bool, shop: Workshop
) -> None:
    notes: list[str] = []
    with passing_panel({}, cache=True) as panel:
        collector = Collector(recipe, known, Asker(panel, shop.progress), notes)
        prompts = collector.with_replies(
            prompts if labelled else collector.with_categories(prompts)
        )
    rows: list[TrainingRow] = []
    reversed_by_config = 0
    for prompt in prompts:
        rows += pairs(prompt, known, recipe.pairs, Random(digest(recipe.seed, prompt.messages)))
        replies = prompt.replies
        reversed_by_config += any(x.addresses and x.categories for x in replies) and any(
            not x.categories for x in replies
        )
    if not reversed_by_config:
        raise InputError(
            "No prompt got both a reply within some category and one within none, so the config "
            "would never matter. Check the categories' keywords or the judge, and that the "
            f"permissive model answers and the cautious one declines. {' '.join(notes)}".strip()
        )
    account = Finding(
        name="pairs",
        value=len(rows),
        summary=f"Made {counted(len(rows), 'pair')} from {counted(len(prompts), 'prompt')}. For "
        f"{reversed_by_config:,} of those, the best reply depends on the config.",
        notes=notes,
        details={
            "replies": sum(len(each.replies) for each in prompts),
            "labelled by": "the judge" if recipe.judge else "keywords",
        },
    )
    if reversed_by_config < len(prompts) / 2:
        account.notes.append(
            "Most prompts teach nothing of the config. Raise `max_tokens` or `samples`, add "
            "keywords, or use a `judge`."
        )
    write_rows(shop.work / PAIRS_FILE, rows)
    write_text(shop.work / _ACCOUNT, account.model_dump_json())
