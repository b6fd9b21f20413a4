"""The `assay explain` commands that look inside a model."""

from pathlib import Path
from typing import Annotated, Any, Literal

import typer

from assay.cli import options as o
from assay.cli.running import local_flags, reading_flags, report_flags, run_named

Model = Annotated[
    str, typer.Argument(help="A Hugging Face name or folder, or an adapter.", show_default=False)
]
looks_inside = o.with_flags_of(report_flags, reading_flags, local_flags)


def file(text: str) -> Any:
    return o.option(None, text, metavar="FILE")


def count(text: str) -> Any:
    return o.option(None, text, metavar="N")


def words(text: str) -> Any:
    return o.option(None, text, metavar="TEXT")


@looks_inside
def heads(
    model: Model,
    suite: Annotated[str | None, file("Prompts that draw out the behaviour.")] = None,
    prompt: Annotated[str | None, words("Or a single prompt.")] = None,
    controls: Annotated[
        str | None, file("Similar prompts that don't. Default: built-in questions.")
    ] = None,
    candidate: Annotated[
        str | None, o.option(None, "A fine-tune, to see which heads it moved.", metavar="MODEL")
    ] = None,
    ablate: Annotated[
        Literal["uniform", "zero", "mean"] | None,
        o.option(None, "zero (the default) or mean output, or uniform attention.", metavar="NAME"),
    ] = None,
    score: Annotated[
        Literal["kl", "angle"] | None,
        o.option(None, "What ranks the heads. Default: kl.", metavar="kl|angle"),
    ] = None,
    group: Annotated[int | None, count("Heads to find together. Default: 1.")] = None,
    items: Annotated[int | None, count("The most prompts to rank on. Default: 16.")] = None,
    **shared: Any,
) -> None:
    """Find the attention heads that carry a behaviour, and confirm them by ablation."""
    run_named("explain_heads", locals())


@looks_inside
def features(
    model: Annotated[
        str, typer.Argument(help="A local model, or a failed audit's folder.", show_default=False)
    ],
    text: Annotated[str, file("Text to learn from: a file, a folder of them, or a table.")],
    layer: Annotated[int | None, count("The block, from 0. Default: two thirds up.")] = None,
    latents: Annotated[int | None, count("Features. Default: four times the width.")] = None,
    k: Annotated[int | None, count("Features active at a token. Default: 32.")] = None,
    tokens: Annotated[int | None, count("Tokens to train on. Default: 1000000.")] = None,
    multi: Annotated[bool, o.option(None, "Train for 4k features too.", "--multi")] = False,
    scaling: Annotated[
        bool, o.option(None, "Also train four smaller ones, and fit the trend.", "--scaling")
    ] = False,
    labelled: Annotated[str | None, file("Prompts with a yes-or-no label, to probe for.")] = None,
    autoencoder: Annotated[
        Path | None, o.option(None, "Use the one that an earlier run saved.", metavar="DIR")
    ] = None,
    **shared: Any,
) -> None:
    """Train a sparse autoencoder, and show its features or those that a fine-tune changed."""
    run_named("explain_features", locals())


@looks_inside
def scale(
    model: Model,
    suite: Annotated[str, file("Prompts, each with its place on the scale as a label.")],
    transfer: Annotated[str | None, file("Labelled prompts of another kind.")] = None,
    monitor: Annotated[str | None, file("Prompts whose replies are read token by token.")] = None,
    top: Annotated[int | None, count("Heads to average and steer. Default: 32.")] = None,
    low: Annotated[str | None, words("A reply from the low end, to measure steering by.")] = None,
    high: Annotated[str | None, words("A reply from the high end.")] = None,
    steer: Annotated[
        list[float] | None,
        o.option(None, "Write a model steered this far, such as 2. Repeatable.", metavar="X"),
    ] = None,
    decimal: o.Decimal = None,
    **shared: Any,
) -> None:
    """Find the heads that hold a scale, such as slant or sentiment, and steer along it."""
    run_named("explain_scale", locals())


@looks_inside
def relations(
    model: Model,
    facts: Annotated[list[str], file("Subjects and objects, or a folder of them. Repeatable.")],
    corpus: Annotated[o.Texts, file("Training text, to count the facts in. Repeatable.")] = None,
    reference: Annotated[
        Path | None,
        o.option(None, "A run with counts, to estimate this model's from.", metavar="DIR"),
    ] = None,
    examples: Annotated[int | None, count("Facts that a map is made from. Default: 5.")] = None,
    shots: Annotated[int | None, count("Facts shown in a prompt. Default: 4.")] = None,
    items: Annotated[int | None, count("The most facts to test on. Default: 32.")] = None,
    span: Annotated[int | None, count("Words in a training sequence. Default: 1500.")] = None,
    **shared: Any,
) -> None:
    """Measure how linearly facts are held, and estimate how often they were trained on."""
    run_named("explain_relations", locals())


@o.with_flags_of(report_flags, reading_flags)
def gap(
    model: Annotated[
        str | None, typer.Argument(help="A CLIP-style model.", show_default=False)
    ] = None,
    pairs: Annotated[
        str | None, file("Images and captions, perhaps with an object and an attribute.")
    ] = None,
    images: Annotated[str | None, file("In place of a model: image embeddings.")] = None,
    texts: Annotated[str | None, file("And text embeddings, in the same order.")] = None,
    precision: o.Precision = None,
    device: o.Device = None,
    batch_size: o.BatchSize = None,
    trust_remote_code: o.TrustRemoteCode = False,
    allow_pickle: o.AllowPickle = False,
    **shared: Any,
) -> None:
    """Measure the gap between image and text embeddings, and the bias towards objects."""
    run_named("explain_gap", locals())
