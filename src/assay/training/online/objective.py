"""What all online objectives have: prompts, a reward, and a way to get replies."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from pathlib import Path
from random import Random
from typing import TYPE_CHECKING, Any, ClassVar, Self

from pydantic import Field, model_validator
from torch import Tensor

from assay.checks.spec import CheckSpec
from assay.core.errors import InputError, require_extra
from assay.core.messages import with_system
from assay.core.text import counted
from assay.data.training_rows import TrainingData, TrainingRow
from assay.models.local.passes import Replies
from assay.models.local.sequences import Tokens
from assay.models.spec import ModelSpec
from assay.training.learner import Learner, Lesson
from assay.training.online.prompts import read_prompts
from assay.training.parts import CALLBACKS, Objective, Observer
from assay.training.processes import refuse_launcher
from assay.training.recipe import Recipe, Rows
from assay.training.rewarding import Rewarder

if TYPE_CHECKING:
    from assay.training.loop import Trainer


@dataclass
class Group:
    """The replies to one prompt that are trained on. All lists have an entry for each reply."""

    row: int
    prompt: list[int]
    replies: list[list[int]]
    rewards: list[float]
    drawn: list[list[float]]
    """Each token's log-probability under the policy that wrote it."""
    reference: list[list[float]]
    advantages: list[list[float]]

    def sequences(self) -> list[Tokens]:
        start = len(self.prompt)
        return [
            Tokens(self.prompt + each, range(start, start + len(each)), row=self.row)
            for each in self.replies
        ]


@dataclass(frozen=True, slots=True, kw_only=True)
class Rollout(Lesson):
    group: Group

    def __len__(self) -> int:
        return sum(map(len, self.group.sequences()))


def groups_of(lessons: Sequence[Lesson]) -> list[Group]:
    return [each.group for each in lessons if isinstance(each, Rollout)]


class Online(Objective):
    online = True
    prefers = True
    uses_reference = True
    dropout = False
    models = ("reward",)
    needs_contrast: ClassVar[bool] = True
    """Whether a prompt teaches nothing unless its replies differ in reward."""

    reward: ModelSpec | None = None
    """A reward model, or a function of `prompt` and `reply`."""
    scorer: str | Callable[..., Any] | None = None
    """In its place, any scorer of written replies, such as `number` or `judge`."""
    scorer_options: dict[str, Any] = Field(default_factory=dict)
    """That scorer's options."""
    beta: float = Field(0.1, gt=0)
    """How firmly the model is held to the one that it started as."""
    samples: int = Field(2, ge=2, le=256)
    """Replies to each prompt."""
    temperature: float = Field(1, ge=0.05, le=10)
    """Of the sampling. The loss divides both models' logits by it too."""
    max_tokens: int = Field(128, ge=1, le=32_768)
    """The longest reply."""
    cut_off_reward: float | None = None
    """The reward of a reply that did not end. Default: it is rated as it stands."""
    updates: int = Field(1, ge=1, le=100)
    """Steps on each batch of replies. A batch and its steps make a round."""
    lag: int = Field(0, ge=0, le=1000)
    """Rounds by which the writing weights trail the learner's. With 1, both work at once."""
    refresh: int = Field(1, ge=1, le=1000)
    """Rounds that are written with one version of the weights."""
    generators: int | None = Field(None, ge=0, le=1024)
    """Processes that write. Default: 1 with a lag or Ray; otherwise the learner writes."""
    generator_device: str | None = None
    """Where they run, such as `cuda:1`. Default: as the model says."""
    ray: bool | str = False
    """Run them as Ray actors: `true`, or a cluster's address."""
    patience: float = Field(1800, gt=0, le=1e6)
    """Seconds to wait for a generator's batch before stopping, resumably."""

    @model_validator(mode="after")
    def _has_one_reward(self) -> Self:
        if (self.reward is None) == (self.scorer is None):
            raise ValueError("give either a `reward` or a `scorer`.")
        if self.scorer_options and self.scorer is None:
            raise ValueError("`scorer_options` go with a `scorer`.")
        if self.generators == 0 and (self.ray or self.generator_device):
            raise ValueError("`ray` and `generator_device` need at least one generator.")
        return self

    @classmethod
    def anchored(cls, options: dict[str, Any], folder: Path) -> dict[str, Any]:
        own = {name: each for name, each in options.items() if name.startswith("scorer")}
        spec = CheckSpec.parse({"suite": [], **own}, "The objective").anchored(folder)
        return super().anchored(options, folder) | {name: getattr(spec, name) for name in own}

    @property
    def processes(self) -> int:
        wanted = bool(self.lag or self.ray or self.generator_device)
        return int(wanted) if self.generators is None else self.generators

    def rewarder(self) -> Rewarder:
        return Rewarder(self.reward, self.scorer, self.scorer_options)

    def read(self, rows: Rows) -> TrainingData:
        return read_prompts(rows, self.rewarder())

    def check(self, recipe: Recipe, learner: Learner) -> None:
        name = f"The objective {recipe.objective.name}"
        learner.require_sampling(name)
        refuse_launcher(name)
        if recipe.adapter.name == "salora":
            raise InputError(f"SaLoRA starts from written replies. {name} needs lora or full.")
        for part in recipe.callbacks:
            if CALLBACKS.get(part.name).needs_replies:
                raise InputError(f"The callback {part.name} needs rows with replies. Remove it.")
        if self.ray:
            require_extra("ray", "`ray`", "ray")
        self.rewarder().check()

    def lessons(
        self, learner: Learner, data: TrainingData, rows: Sequence[TrainingRow], notes: list[str]
    ) -> list[Lesson]:
        kept, lost, limit = [], [], learner.encoder.limit or 10**9
        for row in rows:
            try:
                turns = with_system(row.messages, learner.spec.system)
                ids = learner.encoder.prompter.prompt(turns)[1]
            except InputError as error:
                raise InputError(f"{data.where(row.number)}: {error}") from None
            if len(ids) < limit:
                kept.append(Lesson(row, Tokens(ids, row=row.number)))
            else:
                lost.append(data.where(row.number))
        if not kept:
            raise InputError(
                f"No prompt in {data.source} leaves room for a reply within {limit:,} tokens. "
                "Shorten them, or raise max_length."
            )
        if lost:
            notes.append(f"Left out {counted(len(lost), 'prompt')} for length, such as {lost[0]}.")
        return kept

    def repeats(self) -> int:
        return self.updates

    def observers(self, trainer: "Trainer") -> list[Observer]:
        from assay.training.online.rounds import Rounds

        return [Rounds(trainer, self)]

    def listed(self, data: TrainingData, row: int) -> Sequence[str]:
        """The replies to rate, where none are to be written."""
        return ()

    def mixes(self, rng: Random) -> list[float]:
        """For each reply to a prompt, the model's share in the logits that it is drawn from."""
        return [1.0] * self.samples

    def pick(self, rewards: Sequence[float], mixes: Sequence[float], rng: Random) -> list[int]:
        """Which of a prompt's replies are trained on."""
        return list(range(len(rewards)))

    def prepare(self, learner: Learner, lessons: Sequence[Lesson], memory: list[float]) -> None:
        """Before a round's steps, fill in advantages. `memory` lasts through the run."""
        return

    def passed(self, learner: Learner, groups: Sequence[Group]) -> tuple[Replies, Tensor]:
        """One pass over the groups' replies, with their tokens' tempered log-probabilities."""
        replies = learner.shared_replies([x for each in groups for x in each.sequences()])
        if self.temperature != 1:
            replies.logits = replies.logits / self.temperature
        return replies, replies.logprobs


def flat(like: Tensor, groups: Sequence[Group], name: str) -> Tensor:
    """The groups' values for each token, end to end."""
    return like.new_tensor([x for each in groups for reply in getattr(each, name) for x in reply])
