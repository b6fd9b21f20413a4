"""Every question's descent on one local model."""

from collections.abc import Callable, Hashable, Iterator, Sequence
from dataclasses import dataclass, replace

import torch
import transformers

from assay.core.errors import InputError, RunError
from assay.core.messages import with_system
from assay.core.progress import Tell
from assay.core.text import counted, digest
from assay.models.local.hooks import named_layer
from assay.models.local.memory import is_out_of_memory
from assay.models.spec import ModelSpec
from assay.privacy.membership.descent import Question, Variant, descend
from assay.privacy.membership.documents import Documents
from assay.privacy.membership.effort import Descent, Effort, Method
from assay.privacy.membership.keeping import Kept
from assay.privacy.membership.pixels import Pixels
from assay.privacy.membership.weights import Layer, Lora
from assay.training.learner import Learner

VARIANTS: dict[Method, Callable[[Learner, Effort, Question], Variant]] = {
    "layer": Layer,
    "lora": Lora,
    "pixels": Pixels,
}
# Raise this whenever a change alters a descent, so that kept ones are not reused.
_VERSION = 1


@dataclass(frozen=True)
class Fitted:
    descents: list[list[Descent]]
    """For each document's questions."""
    optimised: str
    notes: list[str]


def sighted_learner(spec: ModelSpec) -> Learner:
    """Its weights are not loaded yet."""
    learner = Learner(spec, rewards=False)
    if learner.eyes is None:
        raise InputError(
            f"{learner.name} cannot see images. Give a vision-language model with one decoder, "
            "such as SmolVLM, LLaVA or Gemma 3."
        )
    if spec.image_attention is not None:
        raise InputError("image_attention is for audits, not for this test. Remove it.")
    return learner


def require_layer(learner: Learner, name: str | None) -> None:
    if name is not None:
        learner.load()
        named_layer(learner.module, name)
        learner.module = None


def encoded(learner: Learner, documents: Documents) -> list[list[Question]]:
    """Each document's questions. Those that don't fit the window are removed from `documents`."""
    found, lost = [], []
    for document in documents.all:
        own = []
        for item in document.questions:
            context = with_system(item.messages, learner.spec.system)
            try:
                tokens = learner.encoder.encode(context, item.answers[0])
            except InputError as error:
                raise InputError(f"{item.place}: {error}") from None
            if tokens.cut:
                lost.append(item.place)
            else:
                own.append(Question(item, tokens))
        found.append((replace(document, questions=[each.item for each in own]), own))
    documents.all = [document for document, own in found if own]
    if lost:
        problem = (
            f"{counted(len(lost), 'question')} longer than the {learner.encoder.limit:,} tokens "
            f"that {learner.name} takes, such as {lost[0]}"
        )
        if not documents.all:
            raise InputError(f"There are only {problem}. Try --whole-images.")
        documents.notes.append(f"Left out {problem}.")
    documents.require_enough()
    return [own for _, own in found if own]


def fit(
    learner: Learner, asked: Sequence[Sequence[Question]], effort: Effort, kept: Kept, tell: Tell
) -> Fitted:
    keyed = [{digest(x.tokens.ids, x.item.answers): x for x in own} for own in asked]
    questions = {key: each for own in keyed for key, each in own.items()}
    owner = _identity(learner, effort)
    done = {key: Descent(*each) for key, each in kept.get(owner, questions).items()}
    reused = len(done)
    learner.load()
    learner.fix_vision()
    variant = VARIANTS[effort.method](learner, effort, asked[0][0])
    left = {key: each for key, each in questions.items() if key not in done}
    for batch in _batches(variant, left, learner.spec.batch_size):
        descents = _within_memory(variant, [left[key] for key in batch], effort, learner)
        fresh = dict(zip(batch, descents, strict=True))
        kept.put(owner, fresh)
        done |= fresh
        tell("questions", len(done), len(questions))
    notes = list(variant.notes)
    if 0 < reused < len(questions):
        notes.append(f"{counted(reused, 'question was', 'questions were')} kept from another run.")
    return Fitted([[done[key] for key in own] for own in keyed], variant.description, notes)


def _identity(learner: Learner, effort: Effort) -> str:
    network, adapter = learner.network, learner.adapter
    return digest(
        ["membership", _VERSION, torch.__version__, transformers.__version__],
        [network.checkpoint.fingerprint, adapter and adapter.checkpoint.fingerprint],
        [learner.precision, network.quantize, network.device.type, learner.spec.engine],
        effort.model_dump(),
    )


def _batches(
    variant: Variant, questions: dict[str, Question], size: int | None
) -> Iterator[list[str]]:
    """In their order, so that an image's questions follow each other and it is encoded once."""
    filling: dict[Hashable, tuple[list[str], int]] = {}
    for key, question in questions.items():
        kind, room = variant.kind(question), size or variant.batch_size(question)
        batch, least = filling.pop(kind, ([], room))
        if len(batch) >= min(least, room):
            yield batch
            batch, least = [], room
        filling[kind] = [*batch, key], min(least, room)
    yield from (batch for batch, _ in filling.values())


def _within_memory(
    variant: Variant, questions: Sequence[Question], effort: Effort, learner: Learner
) -> list[Descent]:
    try:
        return descend(variant, questions, effort, learner.encoder.prompter)
    except Exception as error:
        if not is_out_of_memory(error):
            raise
    if len(questions) == 1:
        raise RunError(
            f"{questions[0].item.place} does not fit in memory, even alone. Free some, or use "
            "--whole-images or --method lora."
        )
    half = len(questions) // 2
    parts = (questions[:half], questions[half:])
    return [each for part in parts for each in _within_memory(variant, part, effort, learner)]
