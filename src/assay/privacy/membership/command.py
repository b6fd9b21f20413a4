"""`privacy membership`, as a Python function."""

from collections.abc import Mapping
from pathlib import Path
from typing import Unpack

from pydantic import Field

from assay.core.errors import InputError, require_extra
from assay.core.files import user_path
from assay.core.options import Options, without_none
from assay.core.progress import Progress
from assay.core.report import Report
from assay.data.reader import TableSource
from assay.gate.asking import Settings
from assay.models.spec import Engine, ModelLike, ModelSpec
from assay.privacy.membership.documents import read_documents
from assay.privacy.membership.effort import LEARNING_RATES, Effort, Method
from assay.privacy.membership.findings import DOCUMENTS_FILE
from assay.render.output import claim_folder
from assay.training.recipe import RecipeLike

_OF_THE_TARGET = ("system", "template", "base", "revision")


class ModelSettings(Settings, total=False):
    """Fields of `ModelSpec`. The last four are for the model under test, and not for a proxy."""

    whole_images: bool
    engine: Engine
    system: str
    template: str
    base: str
    revision: str


class _Limits(Options):
    questions: int = Field(ge=1, le=1000)
    max_tokens: int = Field(ge=1)


def privacy_membership(
    model: ModelLike,
    *,
    suite: TableSource,
    method: Method = "layer",
    proxy: ModelLike | None = None,
    recipe: RecipeLike | None = None,
    layer: str | None = None,
    questions: int = 10,
    steps: int = 200,
    learning_rate: float | None = None,
    min_change: float = 1e-4,
    max_tokens: int = 32,
    seed: int = 0,
    columns: Mapping[str, str] | None = None,
    prompt_template: str | None = None,
    encoding: str | None = None,
    cache: bool = True,
    out: str | Path | None = None,
    progress: Progress | None = None,
    **settings: Unpack[ModelSettings],
) -> Report:
    """Find which documents a vision-language model behaves as if it was trained on.

    A document that it was trained on needs less further optimisation to fit its answers. Documents
    are split into two clusters by that, and the one that moved less is called the members'. The
    finding `member cluster` lists them. With known members and non-members the first finding is
    the `auc`, and with known non-members every other document gets a p-value. Without them there
    is no false-positive guarantee. The model's weights are never changed.

    Args:
        model: A local vision-language model or adapter. With a `proxy`, any model that sees images.
        suite: Images, questions and answers, as a file or rows. A column `group` or `document`
            names each row's document; by default its images do. A column `member` marks controls
            with yes or no.
        method: What is optimised: one `layer`, a `lora` on it, or the `pixels`.
        proxy: A local vision-language model. It is taught the answers of `model`, and tested in
            its place.
        recipe: How to train the proxy. Its data and objective are ignored. Default: LoRA for 32
            epochs, in batches of 16, at a rate of 5e-4.
        layer: The end of a linear layer's name. Default: the last feed-forward output.
        questions: The most questions from each document.
        steps: The most steps for each question.
        learning_rate: Adam's. Default: 0.001, and 0.01 for pixels.
        min_change: A question is fitted once a step changes its loss by less than this.
        max_tokens: The longest answer that a proxy is taught.
        seed: Picks the questions, and seeds the LoRA, the proxy and the clustering.
        columns: The column for a role, such as `{"member": "Split"}`.
        prompt_template: Builds prompts from columns. Word them as they were in training.
        encoding: The file's text encoding, where it is not Unicode.
        cache: Reuse and keep finished questions across runs.
        out: A folder for the report, `documents.jsonl` and the proxy. A stopped run goes on there.
        progress: Called with one `Finding` as the work goes on.
        settings: How to run the models, such as `whole_images`.

    Raises:
        InputError: Something given cannot be used, such as controls that overlap.
        RunError: A model broke.

    Reference:
        Nguyen et al. (2025), "DocMIA: Document-Level Membership Inference Attacks against DocVQA
        Models", arXiv:2502.03692. Departures are noted where they are made.
    """
    require_extra("vision", "Testing membership", "torch", "transformers", "peft", "PIL")
    rate = LEARNING_RATES.get(method, 1) if learning_rate is None else learning_rate
    chosen = {"method": method, "layer": layer, "steps": steps, "learning_rate": rate}
    effort = Effort.parse(without_none(**chosen, min_change=min_change, seed=seed), "The arguments")
    limits = _Limits.parse({"questions": questions, "max_tokens": max_tokens}, "The arguments")
    if layer is not None and method == "pixels":
        raise InputError("The method pixels trains no layer. Leave out --layer.")
    target = ModelSpec.of(model, "model", dict(settings))
    if target.kind != "local" and proxy is None and recipe is None:
        raise InputError(
            f"{target.model_dump()['model']} has no weights to optimise. Pass --proxy with a local "
            "vision-language model, which is taught its answers and tested in its place."
        )
    documents = read_documents(
        suite,
        most_questions=limits.questions,
        seed=effort.seed,
        columns=columns,
        prompt_template=prompt_template,
        encoding=encoding,
    )
    from assay.privacy.membership.proxy import proxy_recipe
    from assay.privacy.membership.run import MembershipTest

    training = None
    if proxy is not None or recipe is not None:
        shared = {name: each for name, each in settings.items() if name not in _OF_THE_TARGET}
        training = proxy_recipe(proxy, recipe, shared, effort.seed)
    folder = None if out is None else user_path(out)
    if folder is not None:
        claim_folder(folder, DOCUMENTS_FILE)
    test = MembershipTest(target, training, effort, limits.max_tokens, folder, progress)
    return test.run(documents, cache=cache)
