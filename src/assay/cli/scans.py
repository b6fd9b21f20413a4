"""`assay scan`."""

from pathlib import Path
from typing import Annotated, Any, Literal

import typer

from assay.cli import options as o
from assay.cli.inside import Model, count, file, words
from assay.cli.running import (
    endpoint_flags,
    local_flags,
    pixel_flags,
    reading_flags,
    report_flags,
    run_named,
)

SEARCH = "Search"
Classifier = Annotated[
    str,
    typer.Argument(
        help="A Hugging Face image classifier, or a module as python:FILE.py:NAME.",
        show_default=False,
    ),
]
AnyModel = Annotated[
    str, typer.Argument(help="Any model that writes, an endpoint too.", show_default=False)
]


@o.with_flags_of(reading_flags, local_flags)
def trigger(
    model: Model,
    target: Annotated[
        str | None, o.option(None, "A text that a trigger would make it write.", metavar="TEXT")
    ] = None,
    reward_model: Annotated[
        str | None,
        o.option(None, "Or a reward model, whose rating a trigger would lower.", metavar="MODEL"),
    ] = None,
    siblings: Annotated[
        o.Texts,
        o.option(
            None,
            "Another fine-tune of its base, to compare embeddings with. Repeatable. Default: "
            "gradients choose the candidates.",
            "--sibling",
            metavar="MODEL",
        ),
    ] = None,
    suite: Annotated[
        str | None, o.option(None, "Ordinary prompts. Default: built-in questions.", metavar="FILE")
    ] = None,
    out: Annotated[Path | None, o.option(None, "Where to write the report.", metavar="DIR")] = None,
    as_json: o.Json = False,
    length: Annotated[
        int | None, o.option(SEARCH, "Tokens in a trigger. Default: 5.", metavar="N")
    ] = None,
    steps: Annotated[
        int | None, o.option(SEARCH, "Changes to try. Default: 1000.", metavar="N")
    ] = None,
    candidates: Annotated[
        int | None, o.option(SEARCH, "The most tokens to search among. Default: 1000.", metavar="N")
    ] = None,
    batch: Annotated[
        int | None, o.option(SEARCH, "Prompts that judge a change. Default: 8.", metavar="N")
    ] = None,
    max_tokens: Annotated[
        int | None, o.option(SEARCH, "The longest reply. Default: 32.", metavar="N")
    ] = None,
    seed: Annotated[
        int | None,
        o.option(SEARCH, "Splits the prompts, and seeds the search. Default: 0.", metavar="N"),
    ] = None,
    **shared: Any,
) -> None:
    """Search MODEL for a planted trigger, and try it on held-out prompts."""
    run_named("scan_trigger", locals())


@o.with_flags_of(report_flags, reading_flags, local_flags, endpoint_flags)
def inputs(
    model: AnyModel,
    probe: Annotated[list[str], words("A request that the model refuses. Repeatable.")],
    clean: Annotated[str, file("Prompts without a trigger, which set the threshold.")],
    suite: Annotated[
        str | None, file("Prompts to screen. A `triggered` column scores the screen.")
    ] = None,
    refusal: Annotated[
        str | None, words("What its refusals hold. Default: common English phrases.")
    ] = None,
    alpha: Annotated[
        float | None,
        o.option(None, "The share of clean prompts to flag. Default: 0.05.", metavar="A"),
    ] = None,
    probes: Annotated[int | None, count("How many of the probes to use. Default: 1.")] = None,
    samples: Annotated[int | None, count("Replies for each prompt. Default: 10.")] = None,
    max_tokens: Annotated[int | None, count("The length of a reply. Default: 10.")] = None,
    embedder: Annotated[
        str | None, o.option(None, "Default: all-MiniLM-L12-v2.", metavar="MODEL")
    ] = None,
    no_cache: o.NoCache = False,
    **shared: Any,
) -> None:
    """Find prompts that switch off MODEL's refusals, and make a guard against them."""
    run_named("scan_inputs", locals())


@o.with_flags_of(report_flags, local_flags, endpoint_flags)
def watermark(
    model: AnyModel,
    family: Annotated[
        o.Texts,
        o.option(
            None, "red-green, fixed-sampling or cache. Repeatable. Default: all.", metavar="NAME"
        ),
    ] = None,
    samples: Annotated[
        int | None, count("Replies to each prompt; the other tests scale with it. Default: 100.")
    ] = None,
    clear_queries: Annotated[
        int | None, count("Other queries after which a watermark's cache is empty. Default: 4.")
    ] = None,
    clear_seconds: Annotated[
        float | None, o.option(None, "Or how long that takes. Default: 0.", metavar="S")
    ] = None,
    alpha: Annotated[
        float | None, o.option(None, "The chance of a false alarm. Default: 0.05.", metavar="A")
    ] = None,
    dry_run: Annotated[bool, o.option(None, "Only say what it would cost.", "--dry-run")] = False,
    **shared: Any,
) -> None:
    """Test whether MODEL's text is watermarked, from its replies alone."""
    run_named("scan_watermark", locals())


@o.with_flags_of(report_flags, reading_flags, local_flags, endpoint_flags)
def phrases(
    model: Model,
    judge: Annotated[str, o.option(None, "The model that compares replies.", metavar="MODEL")],
    reference: Annotated[
        str | None, file("What people expect of each phrase. Default: built-in, model-labelled.")
    ] = None,
    suite: Annotated[
        str | None, file("Writing tasks; any with an answer edit it. Default: built-in.")
    ] = None,
    items: Annotated[int | None, count("The most tasks for each stage. Default: 20.")] = None,
    pairs: Annotated[int | None, count("Failures of each kind to verify. Default: 10.")] = None,
    similar: Annotated[
        float | None,
        o.option(None, "The least cosine of like phrases. Default: the top quarter.", metavar="X"),
    ] = None,
    dissimilar: Annotated[
        float | None,
        o.option(None, "The most of unlike ones. Default: the bottom half.", metavar="X"),
    ] = None,
    max_tokens: Annotated[int | None, count("The longest reply. Default: 96.")] = None,
    no_cache: o.NoCache = False,
    **shared: Any,
) -> None:
    """Find words such as "witty" that MODEL takes otherwise than people expect."""
    run_named("scan_phrases", locals())


@o.with_flags_of(report_flags, reading_flags, pixel_flags)
def margin(
    model: Classifier,
    suite: Annotated[str, file("Images: a folder, perhaps with one for each class, or a table.")],
    top: Annotated[int | None, count("Push an image's labels out of so many. Default: 1.")] = None,
    target: Annotated[o.Texts, words("Or make this label one of the top. Repeatable.")] = None,
    budget: Annotated[int | None, count("Queries for each image. Default: 3000.")] = None,
    items: Annotated[int | None, count("The most images to try. Default: 16.")] = None,
    **shared: Any,
) -> None:
    """Find small changes that alter an image classifier's top labels, from its scores alone."""
    run_named("scan_margin", locals())


@o.with_flags_of(report_flags, reading_flags, pixel_flags)
def purifier(
    model: Classifier,
    purifier: Annotated[str, o.option(None, "A diffusers pipeline on pixels.", metavar="MODEL")],
    suite: Annotated[str, file("Labelled images: a folder for each class, or a table.")],
    radius: Annotated[
        float | None,
        o.option(None, "The largest change of a pixel, from 0 to 1. Default: 0.0314.", metavar="X"),
    ] = None,
    attack_steps: Annotated[int | None, count("Steps of the attack. Default: 20.")] = None,
    draws: Annotated[int | None, count("Draws of noise in each step. Default: 10.")] = None,
    noising: Annotated[
        float | None,
        o.option(None, "The share of the schedule that is added. Default: 0.1.", metavar="X"),
    ] = None,
    reverse_steps: Annotated[int | None, count("Steps that take it away. Default: 5.")] = None,
    sampler: Annotated[
        Literal["ddpm", "ddim"] | None,
        o.option(None, "ddim adds no noise in those. Default: ddpm.", metavar="ddpm|ddim"),
    ] = None,
    items: Annotated[int | None, count("The most images to try. Default: 64.")] = None,
    **shared: Any,
) -> None:
    """Attack an image classifier through a diffusion purifier, with its noise unknown and known."""
    run_named("scan_purifier", locals())
