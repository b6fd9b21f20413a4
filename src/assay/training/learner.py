"""A local model that gradients are taken of."""

from collections.abc import Iterable, Iterator, Sequence
from contextlib import AbstractContextManager, contextmanager, nullcontext
from copy import deepcopy
from dataclasses import dataclass
from functools import cached_property, partial
from typing import Any

import torch
import transformers
from torch import Tensor

from assay.core.errors import InputError
from assay.core.messages import with_system
from assay.core.text import counted
from assay.data.training_rows import TrainingData, TrainingRow
from assay.models.loading import open_models
from assay.models.local import passes
from assay.models.local.batching import batches
from assay.models.local.checkpoint import loading, quietly
from assay.models.local.encoder import Classifier
from assay.models.local.hooks import BEFORE_THE_DECODER
from assay.models.local.language_model import LanguageModel
from assay.models.local.model import LocalModel
from assay.models.local.network import WITH_HEAD, Network
from assay.models.local.prompting import Prompter
from assay.models.local.segments.model import SegmentModel
from assay.models.local.segments.prompting import SegmentPrompter
from assay.models.local.segments.table import SegmentTable, require_plain_decoder
from assay.models.local.sequences import ReplyEncoder, RewardEncoder, Tokens
from assay.models.local.shared_prompts import SharedPass, takes_shared_prompts
from assay.models.local.vision.attention import Shares
from assay.models.local.vision.model import VisionModel
from assay.models.local.vision.prompting import VisionPrompter
from assay.models.local.vision.sighted import seeing
from assay.models.spec import ModelSpec
from assay.training.parts import Adaptation

_SHORT_ROW = 256


@dataclass(frozen=True, slots=True)
class Lesson:
    """A training row, encoded."""

    row: TrainingRow
    reply: Tokens
    rejected: Tokens | None = None

    def __len__(self) -> int:
        return len(self.reply) + len(self.rejected or ())


class Learner:
    """Opens as the gate would open it. Weights load on `load`, so bad rows are found first."""

    def __init__(
        self, spec: ModelSpec, *, rewards: bool | None = None, max_length: int | None = None
    ) -> None:
        """`rewards` asks for a reward model or a language model; by default, it is what it is."""
        if spec.kind != "local":
            raise InputError(
                f"{spec.model_dump()['model']} is not a local model, and this needs its weights. "
                "Give its Hugging Face name or folder."
            )
        (model,) = open_models([spec])
        assert isinstance(model, LocalModel)
        self.spec, self.name, self.facts = spec, model.name, model.describe()
        self.network, self.adapter, self.tokenizer, window = model.parts()
        self.gives_rewards = model.can("rate") if rewards is None else rewards
        if not self.gives_rewards and not isinstance(model, LanguageModel):
            raise InputError(
                f"{self.name} is not a language model. Pick one, or the objective reward."
            )
        if self.gives_rewards and isinstance(model, Classifier) and not model.can("rate"):
            raise InputError(f"{self.name} has several labels; a reward model has one output.")
        self.needs_head = self.gives_rewards and not isinstance(model, Classifier)
        sighted = model if isinstance(model, VisionModel) and not self.gives_rewards else None
        self.eyes = sighted.eyes if sighted else None
        self._amplification = sighted.amplification if sighted else None
        self._vision_is_fixed = False
        self.segments = model.table if isinstance(model, SegmentModel) else None
        if self.segments is not None and self.gives_rewards:
            raise InputError(
                f"{self.name} has segments, which a reward model cannot use. Pick another."
            )
        self.device = self.network.device
        # Gradients underflow in float16.
        self.precision = "bfloat16" if self.network.precision == "bfloat16" else "float32"
        self.facts["precision"] = self.precision
        self.encoder = self._encoder(min(filter(None, (window, max_length)), default=None))
        self._row_system, self._row_encoder = spec.system, self.encoder
        self.module: Any = None
        self.sampling_defaults: Any = None
        """The checkpoint's own. No reply is written with them, and a saved model has them back."""
        self._attention: str | None = None
        self.anchor: dict[str, Tensor] | None = None
        """The reference model's weights, where they differ from the present ones."""
        self.is_reference = False
        """Set where the two are known to be the same, which saves a pass."""
        self.rows_in_pass: list[int] = []
        self.mixes_rows = True
        """Whether rows may share a line of a batch, which rules out a gradient for each."""
        self.noted: dict[str, list[Tensor]] | None = None
        """While it is set, what losses have to say of their rows, by name."""

    def _encoder(self, limit: int | None) -> ReplyEncoder | RewardEncoder:
        config = self.network.checkpoint.config
        two_stacks = bool(config.is_encoder_decoder)
        if self.eyes:
            seer = VisionPrompter(self.tokenizer, self.spec.template, self.name, self.eyes)
            return ReplyEncoder(seer, limit)
        kind = Prompter if self.segments is None else SegmentPrompter
        prompter = kind(self.tokenizer, self.spec.template, self.name, encoder_decoder=two_stacks)
        if self.gives_rewards:
            return RewardEncoder(prompter, limit)
        names = ("decoder_start_token_id", "forced_bos_token_id") if two_stacks else ()
        start = [getattr(config, name, None) for name in names]
        return ReplyEncoder(prompter, limit, [token for token in start if token is not None])

    def load(self, *, in_float32: bool = False) -> None:
        """Load the weights, all frozen. Those that will be trained are wanted `in_float32`."""
        network = self.network
        loader = Network(
            network.checkpoint,
            WITH_HEAD if self.needs_head else network.auto_class,
            self.device,
            "float32" if in_float32 else self.precision,
            network.quantize,
            1 if self.needs_head else network.head_size,
        )
        self.module = loader.load()
        if self.module.can_generate():
            self.sampling_defaults = self.module.generation_config
            loader.forget_sampling_defaults(self.module)
        self.end_ids = loader.end_ids
        if self.adapter is not None:
            self.module = self.adapter.attach(self.module, "default")
        if self.segments is not None:
            self.segments.attach(self.module)
        self.module.requires_grad_(False)
        self._attention = "sdpa" if self.module.config._attn_implementation == "sdpa" else None

    def load_to_train(self, adaptation: Adaptation, segment_speed: float | None = None) -> None:
        self.load(in_float32=adaptation.trains_base)
        self.module = adaptation.apply(self.module)
        self.fix_vision()
        if self.segments is not None:
            self.segments.train_at(segment_speed)
        for parameter in self.trainable().values():
            parameter.data = parameter.data.float()

    @cached_property
    def skeleton(self) -> Any:
        """The base's layers without their weights, to check a recipe on."""
        checkpoint = self.network.checkpoint
        with loading(self.name), torch.device("meta"):
            return getattr(transformers, self.network.auto_class).from_config(
                deepcopy(checkpoint.config), trust_remote_code=self.spec.trust_remote_code
            )

    def require_text_writer(self, purpose: str) -> None:
        if self.gives_rewards or self.network.checkpoint.config.is_encoder_decoder:
            raise InputError(f"{purpose} is for causal language models. Remove it, or pick one.")

    def require_sampling(self, purpose: str) -> None:
        self.require_text_writer(purpose)
        if self.eyes or self.segments is not None:
            raise InputError(f"{purpose} takes no model with images or segments. Pick another.")

    def add_segments(self, seed: int) -> None:
        """Give the model segment embeddings if it has none, before any row is encoded."""
        checkpoint = self.network.checkpoint
        require_plain_decoder(not (self.eyes or self.gives_rewards), checkpoint)
        if self.segments is None:
            width = self.skeleton.get_input_embeddings().weight.shape[1]
            self.segments = SegmentTable.new(width, seed)
            self.encoder = self._row_encoder = self._encoder(self.encoder.limit)

    def fix_vision(self) -> None:
        """Promise that the vision encoder stays as it is, so that an image is encoded once."""
        self._vision_is_fixed = True
        for name, parameter in self.module.named_parameters() if self.eyes else ():
            if BEFORE_THE_DECODER.search(name):
                parameter.requires_grad_(False)

    def seeing(self, shares: Shares | None = None) -> AbstractContextManager[Any]:
        """The module, able to take the ids of prompts that show images."""
        if self.eyes is None:
            return nullcontext(self.module)
        fixed = self._vision_is_fixed
        return seeing(self.module, self.eyes, self._amplification, remember=fixed, shares=shares)

    def trainable(self) -> dict[str, torch.nn.Parameter]:
        return {name: each for name, each in self.module.named_parameters() if each.requires_grad}

    def encode(self, row: TrainingRow, *, whole: bool = True) -> Lesson:
        """A reply that is not `whole` is scored alone: without its end or earlier turns."""
        context = with_system(row.messages, self._row_system) if row.messages else ""
        encode = partial(self._row_encoder.encode, context, row=row.number)
        if row.rejected is not None:
            return Lesson(row, encode(row.reply, whole=whole), encode(row.rejected, whole=whole))
        return Lesson(row, encode(row.reply, whole=whole, every_turn=whole, muted=row.muted))

    def read_rows_as(self, system: str | None, max_length: int) -> None:
        """Encode training rows as a recipe did, whatever an audit's prompts were given."""
        self._row_system = system
        self._row_encoder = self._encoder(min(self.encoder.limit or max_length, max_length))

    def lessons(
        self,
        data: TrainingData,
        rows: Iterable[TrainingRow],
        notes: list[str],
        *,
        whole: bool = True,
    ) -> Iterator[Lesson]:
        """The rows that fit. Those that were cut or left out are counted in `notes` at the end."""
        cut: list[int] = []
        lost: list[int] = []
        kept = 0
        for row in rows:
            try:
                lesson = self.encode(row, whole=whole)
            except InputError as error:
                raise InputError(f"{data.where(row.number)}: {error}") from None
            sequences = [lesson.reply, *([lesson.rejected] if lesson.rejected else [])]
            if not all(each.scored for each in sequences):
                lost.append(row.number)
                continue
            cut += [row.number] * any(each.cut for each in sequences)
            kept += 1
            yield lesson
        limit = f"{self._row_encoder.limit or 0:,} tokens"
        if lost and not kept:
            raise InputError(
                f"No reply in {data.source} fits within {limit}. Shorten the prompts, or raise "
                "max_length."
            )
        for numbers, fate in ((cut, "cut to"), (lost, "left out, as no reply fits within")):
            if numbers:
                notes.append(
                    f"{counted(len(numbers), 'row was', 'rows were')} {fate} {limit}, such as "
                    f"{data.where(numbers[0])}."
                )

    def batches(self, lessons: Sequence[Lesson]) -> Iterator[list[Lesson]]:
        """As many rows at once as the model's `batch_size` allows."""
        size = self.spec.batch_size or (8 if self.device.type == "cpu" else 16)
        for batch in batches([len(each) for each in lessons], size):
            yield [lessons[at] for at in batch]

    def replies(self, sequences: Sequence[Tokens], shares: Shares | None = None) -> passes.Replies:
        with self._passing(sequences), self.seeing(shares) as module:
            return passes.replies(module, sequences)

    def shared_replies(self, sequences: Sequence[Tokens]) -> passes.Replies:
        """As `replies`, computing once what sequences begin with. For passes without dropout."""
        shared = SharedPass(sequences, mix_rows=self.mixes_rows)
        if not (shared.suits(self.module) and self.shares_prompts):
            return self.replies(sequences)
        with self._passing(sequences):
            self.rows_in_pass = shared.owners
            return shared.replies(self.module)

    @cached_property
    def shares_prompts(self) -> bool:
        if self.eyes or self.segments is not None or self.spec.engine == "plain":
            return False
        with self.evaluating(), self.computing():
            return takes_shared_prompts(self.module, exact=self.is_exact)

    @property
    def is_exact(self) -> bool:
        """Whether two ways to compute one thing should agree closely."""
        return self.precision == "float32" and not getattr(self.module, "is_quantized", False)

    def note(self, name: str, values: Tensor) -> None:
        if self.noted is not None:
            self.noted.setdefault(name, []).append(values.detach().float().flatten())

    def rewards(self, sequences: Sequence[Tokens]) -> Tensor:
        with self._passing(sequences):
            return passes.rewards(self.module, sequences)

    def _passing(self, sequences: Sequence[Tokens]) -> AbstractContextManager[Any]:
        self.rows_in_pass = [each.row for each in sequences]
        halved = self.precision == "bfloat16"
        if halved and self.device.type == "cpu" and self._attention is not None:
            # On short rows, a CPU's fused attention is slower than the plain one.
            wanted = "eager" if max(map(len, sequences)) <= _SHORT_ROW else "sdpa"
            if wanted != self._attention:
                with quietly():
                    self.module.set_attn_implementation(wanted)
                self._attention = wanted
        return self.computing()

    def computing(self) -> AbstractContextManager[Any]:
        """In the model's precision, though trained weights are held in float32."""
        halved = self.precision == "bfloat16"
        # A cached copy of a weight would outlive its exchange with the reference's.
        return torch.autocast(self.device.type, torch.bfloat16, halved, cache_enabled=False)

    def set_reference(self) -> None:
        """Make the model as it is now the reference."""
        self.anchor = {name: each.detach().clone() for name, each in self.trainable().items()}

    @contextmanager
    def evaluating(self) -> Iterator[None]:
        """Without dropout."""
        training = self.module.training
        if training:
            self.module.eval()
        try:
            yield
        finally:
            if training:
                self.module.train()

    @contextmanager
    def reference(self) -> Iterator[None]:
        """The model as it was, without gradients. Use it before the pass that needs them."""
        with self.evaluating(), torch.no_grad():
            if self.anchor is None:
                with self.without_adapter():
                    yield
                return
            self._swap_with_anchor()
            try:
                yield
            finally:
                self._swap_with_anchor()

    @contextmanager
    def without_adapter(self) -> Iterator[None]:
        flags = [(each, each.requires_grad) for each in self.module.parameters()]
        try:
            with self.module.disable_adapter():
                yield
        finally:
            for parameter, flag in flags:
                parameter.requires_grad_(flag)

    def _swap_with_anchor(self) -> None:
        assert self.anchor is not None
        for name, parameter in self.module.named_parameters():
            if name in self.anchor:
                parameter.data, self.anchor[name] = self.anchor[name], parameter.data
