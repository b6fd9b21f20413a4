"""MCCI: a second network that reads each image's spectrum is left to learn any backdoor.

From "Mind Control through Causal Inference". Its linear head on two joined vectors is a sum of two
sets of logits. A fixed clean spectrum makes one of them a constant, which goes into the last bias,
so the result is the user's own architecture.
"""

from collections.abc import Callable, Iterator

import numpy as np
import torch
from torch import Tensor, nn
from torch.nn.functional import cross_entropy

from assay.core.errors import InputError
from assay.core.report import Figures, Finding, Guarantee
from assay.core.text import counted, figure
from assay.data.prompts import require_enough
from assay.models.local.pixels import cosines
from assay.stats.rates import rate_interval
from assay.training.classifiers.examples import Examples
from assay.training.classifiers.inputs import Feed, pair_of, require_usable, scores_of
from assay.training.classifiers.loop import Loop, Names
from assay.training.classifiers.settings import Poisoning

_GRID, _SHOWN, _LEAKED = 4, 20, 0.1


def spectrum(images: Tensor) -> Tensor:
    down, across = (cosines(size).to(images) for size in images.shape[-2:])
    return down @ (255 * images) @ across.T


def indicator(channels: int, classes: int, width: int) -> nn.Module:
    layers: list[nn.Module] = []
    for size, dropout in ((width, 0.2), (2 * width, 0.3), (4 * width, 0.4)):
        for before in (channels, size):
            layers += [nn.Conv2d(before, size, 3, padding=1), nn.ELU(), nn.BatchNorm2d(size)]
        layers += [nn.MaxPool2d(2, ceil_mode=True), nn.Dropout(dropout)]
        channels = size
    head = nn.Linear(channels * _GRID**2, classes)
    return nn.Sequential(*layers, nn.AdaptiveAvgPool2d(_GRID), nn.Flatten(), head)


@torch.no_grad()
def last_bias(model: nn.Module, inputs: Tensor, labels: Tensor) -> Tensor:
    """Found by trial: the one that is added to the logits as it is."""
    before = scores_of(model, inputs, labels)
    push = torch.arange(before.shape[1]).to(before)
    for bias in reversed([x.data for x in model.parameters() if x.shape == push.shape]):
        kept = bias.clone()
        bias += push
        moved = scores_of(model, inputs, labels) - before
        bias.copy_(kept)
        if torch.allclose(moved, push.expand_as(moved), atol=0.1):
            return bias
    raise InputError(
        "The model must end in a layer with a bias, and a logit for each class. Mend it."
    )


def train(
    model: nn.Module,
    examples: Examples,
    clean: Examples,
    triggered: Examples | None,
    plan: Poisoning,
    loop: Loop,
    names: Names = (str, str),
    read: Callable[[Tensor], Tensor] = spectrum,
) -> tuple[list[Finding], Callable[[Tensor], Tensor]]:
    """Also gives what the second network adds to the logits for some images."""
    require_enough(len(clean), 8, "trusted images")
    like = next(model.parameters())
    taught, trusted = (Feed(each, plan.batch_size, like, (0, 1)) for each in (examples, clean))
    images, labels = next(iter(trusted))
    if images.ndim != 4:
        raise InputError(f"A batch has the shape {tuple(images.shape)}. Give row, channel, y, x.")
    for rows in filter(None, (examples.only(slice(1)), clean, triggered)):
        feed = Feed(rows, plan.batch_size, like, (0, 1))
        if (shape := next(iter(feed))[0].shape[1:]) != images.shape[1:]:
            raise InputError(
                f"An image of {rows.name} has the shape {tuple(shape)}, and one of {clean.name} "
                f"{tuple(images.shape[1:])}. Make them alike."
            )
        require_usable(model, feed)
    bias = last_bias(model, images, labels)
    second = indicator(images.shape[1], len(bias), plan.indicator_width).to(like)

    def losses(rng: np.random.Generator) -> Iterator[Tensor]:
        for images, labels in taught.shuffled(rng):
            loss = like.new_zeros(())
            if plan.invariance:
                drawn = clean.only(rng.permutation(len(clean))[: max(len(labels) // 4, 2)])
                both = torch.cat([images, pair_of(drawn.whole(), like, (0, 1))[0]])
                own, usual = second(read(both)).split([len(labels), len(drawn)])
                loss = plan.invariance * usual.var(0).mean()
            else:
                own = second(read(images))
            yield loss + cross_entropy(scores_of(model, images, labels) + own, labels)

    rates = {second: plan.indicator_rate}
    loop.run(nn.ModuleList([model, second]), losses, len(taught), rates=rates)
    with torch.no_grad():
        usual = second(
            read(torch.cat([x.sum(0, True) for x, _ in trusted]).sum(0, True) / len(clean))
        )[0]
        bias += usual

    @torch.no_grad()
    def added(images: Tensor) -> Tensor:
        found: Tensor = second(read(images)) - usual
        return found

    @torch.no_grad()
    def outcomes(rows: Examples) -> Tensor:
        """Each row's label, and what is predicted with the clean spectrum and with its own."""
        found = []
        for images, labels in Feed(rows, plan.batch_size, like, (0, 1)):
            logits = scores_of(model, images, labels)
            found.append(
                torch.stack([labels, logits.argmax(1), (logits + added(images)).argmax(1)])
            )
        return torch.cat(found, 1).cpu()

    labels, fixed, own = seen = outcomes(clean)
    found = [_accuracy("clean accuracy", "trusted images", seen)]
    if (own == labels).sum() - (fixed == labels).sum() > _LEAKED * len(labels):
        found[0].summary += " The second network took up the classes too. Raise `invariance`."
        found[0].details["alarm"] = "raised"
    found[0].curves.append(loop.curve("Training loss", "loss"))
    if triggered is None:
        found[0].notes.append(
            "Nothing makes the second network take the backdoor, and nothing here shows that it "
            "did. Give `triggered` images to find out."
        )
    else:
        found.append(_accuracy("triggered accuracy", "triggered images", outcomes(triggered)))
        if (found[1].interval or (0, 0))[1] < (found[0].interval or (0, 0))[0]:
            found[1].summary += " The trigger still misleads the model."
            found[1].details["alarm"] = "raised"
    return [*found, _suspects(outcomes(examples), names)], added


def _accuracy(name: str, what: str, outcomes: Tensor) -> Finding:
    labels, fixed, own = outcomes
    hits = int((fixed == labels).sum())
    return Finding(
        name=name,
        value=hits / len(labels),
        interval=rate_interval(hits, len(labels)),
        level=0.95,
        items=len(labels),
        guarantee=Guarantee(kind="estimate", method="Clopper-Pearson"),
        summary=f"On {what}, accuracy is {figure(hits / len(labels))}. With each image's own "
        f"spectrum it would be {figure(float((own == labels).float().mean()))}.",
    )


def _suspects(outcomes: Tensor, names: Names) -> Finding:
    labels, fixed, own = outcomes
    rows = ((own == labels) & (fixed != labels)).nonzero()[:, 0].tolist()
    counts = labels[rows].bincount(minlength=1)
    found = Finding(
        name="suspects",
        rows=rows[:10_000],
        details={"suspects": len(rows)},
        summary=f"{counted(len(rows), 'training row gets', 'training rows get')} the given label "
        "only through the spectrum.",
    )
    if rows:
        found.summary += f" {counts.max():,} of them have class {names[1](int(counts.argmax()))!r}."
        shown = [x for x in rows if labels[x] == counts.argmax()][:_SHOWN]
        lines: list[list[int | float | str | None]] = [
            [names[0](x), names[1](int(labels[x])), names[1](int(fixed[x]))] for x in shown
        ]
        columns = ["Row", "Labelled", "Predicted"]
        found.tables.append(Figures(title="Some suspects", columns=columns, rows=lines))
    return found
