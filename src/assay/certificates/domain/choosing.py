"""Making the guides that compete, and choosing the one that best predicts unseen text."""

import json
import math
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from difflib import get_close_matches
from pathlib import Path
from typing import Any

import transformers

from assay.certificates.domain.reading import Split
from assay.core.errors import InputError, RunError, suggest
from assay.core.files import write_text
from assay.core.options import without_none
from assay.core.progress import Progress
from assay.models.guarded.guides import Guide, NetworkGuide, NgramGuide, Splitter
from assay.models.guarded.ngrams import Ngrams
from assay.models.local.checkpoint import quietly
from assay.models.local.language_model import LanguageModel
from assay.models.local.randomness import own_randomness
from assay.training.recipe import Recipe
from assay.training.run import run_recipe
from assay.training.saving import writing_tensors

KINDS = ("ngram", "transformer")

_ORDERS = (1, 2, 3, 4, 5)
_HEAD_WIDTH, _LAYERS, _WINDOW, _ROWS_A_STEP = 32, 2, 512, 16


@dataclass(frozen=True)
class Workshop:
    model: LanguageModel
    split: Splitter
    settings: Mapping[str, Any]
    scratch: Path
    """Where a transformer is trained. It must last as long as the guide."""
    width: int
    epochs: float
    seed: int
    progress: Progress | None

    def brought(self, name: str) -> NetworkGuide:
        if get_close_matches(name, KINDS, cutoff=0.8) and not Path(name).exists():
            raise InputError(f"There is no guide {name!r}. {suggest(name, KINDS)}")
        guide = NetworkGuide(self.split, name, self.settings)
        if guide.model.vocabulary() != self.model.vocabulary():
            raise InputError(
                f"The guide {name} has other tokens than {self.model.name}. Train it with that "
                "model's tokenizer, or use --guide ngram or --guide transformer."
            )
        return guide

    def trained(self, kind: str, texts: Sequence[str]) -> Iterator[Guide]:
        if kind == "transformer":
            yield self._transformer(texts)
            return
        tokens = list(map(self.split, texts))
        for order in _ORDERS:
            yield NgramGuide(self.split, Ngrams.fit(tokens, self.split.size, order))

    def _transformer(self, texts: Sequence[str]) -> Guide:
        """It starts from random weights: a pretrained one finds any text likely."""
        start, rows, out = (self.scratch / name for name in ("start", "rows.jsonl", "trained"))
        tokenizer = self.model.prompter.tokenizer
        config = transformers.LlamaConfig(
            vocab_size=self.split.size,
            hidden_size=self.width,
            intermediate_size=3 * self.width,
            num_hidden_layers=_LAYERS,
            num_attention_heads=self.width // _HEAD_WIDTH,
            max_position_embeddings=_WINDOW,
            tie_word_embeddings=True,
            attention_dropout=0.1,
            bos_token_id=tokenizer.bos_token_id,
            eos_token_id=tokenizer.eos_token_id,
        )
        with own_randomness(seed=self.seed), writing_tensors(start), quietly():
            transformers.LlamaForCausalLM(config).save_pretrained(start)
            tokenizer.save_pretrained(start)
        write_text(rows, "".join(json.dumps({"text": text}) + "\n" for text in texts))
        running = without_none(**{x: self.settings.get(x) for x in ("device", "trust_remote_code")})
        recipe = {
            "model": {"model": str(start), "template": "none", **running},
            "data": str(rows),
            "adapter": "full",
            "learning_rate": 0.4 / self.width,
            "warmup": 0.05,
            "epochs": self.epochs,
            "batch_size": _ROWS_A_STEP,
            "seed": self.seed,
        }
        run_recipe(Recipe.load(recipe), out, progress=self.progress)
        guide = NetworkGuide(self.split, str(out), self.settings)
        guide.name = "transformer"
        return guide


def guide_bits(guide: Guide, tokens: Sequence[int]) -> float:
    if not math.isfinite(found := guide.log2_chance(tokens)):
        raise RunError(f"The guide {guide.name} gives NaN or infinity. Check its weights.")
    return found


def choose_guide(
    names: Sequence[str], passages: Split, workshop: Workshop
) -> tuple[Guide, dict[str, float]]:
    """The best guide, and each one's bits a token on the validation passages."""
    kinds = [name for name in dict.fromkeys(names) if name in KINDS]
    # A guide that cannot be used is found before any is trained.
    guides: list[Guide] = [workshop.brought(x) for x in dict.fromkeys(names) if x not in kinds]
    texts = [each.text for each in passages.training]
    unseen = [workshop.split(each.text) for each in passages.validation]
    length = max(sum(map(len, unseen)), 1)
    best, costs = None, dict[str, float]()
    for source in (guides, *(workshop.trained(kind, texts) for kind in kinds)):
        for guide in source:
            costs[guide.name] = -sum(guide_bits(guide, each) for each in unseen) / length
            guide.close()
            if best is None or costs[guide.name] < costs[best.name]:
                best = guide
    assert best is not None
    return best, costs
