"""Debiased membership guesses estimate the share of a data set that a model used, to within 0.1.

--data is a folder that holds `mnist/` (the t10k IDX files) and `tofu/` (forget10_perturbed.json and
retain_perturbed.json). Each seed splits the rows at random, trains its own reference models, and
trains one target at each share, padded with other rows to a fixed size. The baseline is the plain
mean of the guesses. The control trains nothing, and must be called not identifiable.

MNIST goes through the command's `trainer`. SmolLM2-135M goes through its score files, to afford
dozens of models on a CPU: LoRA is on the top blocks, so the others' outputs are computed once, and
the softmax is over the tokens that occur in any of the rows.
"""

import copy
import json
import tempfile
import warnings
from functools import partial
from pathlib import Path

import numpy as np

import assay
from claims.digits import read_digits

SHARES = (0, 0.25, 0.5, 0.75, 1)
MNIST = {"seeds": 10, "sizes": (3000, 3000, 3000), "references": 4, "epochs": 40, "noise": 0}
NOISY = MNIST | {"sizes": (1000, 1000, 1000), "epochs": 100, "noise": 0.2}
TOFU = {"seeds": 4, "sizes": (120, 100, 120), "references": 4, "epochs": 5}
MODEL, BLOCKS, RANK, RATE, BATCH = "HuggingFaceTB/SmolLM2-135M", 2, 64, 4e-3, 8


def split(count, sizes, rng):
    """The data set, the population and the padding."""
    return np.split(rng.permutation(count), np.cumsum(sizes))[:3]


def training_set(data, padding, share, rng):
    used = rng.permutation(data)[: round(share * len(data))]
    return np.concatenate([used, rng.permutation(padding)[: len(padding) - len(used)]])


def digits(folder):
    """At half the resolution."""
    pixels, labels = read_digits(folder)
    return pixels.reshape(-1, 14, 2, 14, 2).mean((2, 4)).reshape(-1, 196) / 255, labels.astype(int)


def perceptron(features, labels, seed, epochs):
    from sklearn.neural_network import MLPClassifier

    network = MLPClassifier(
        (128,), alpha=0, learning_rate_init=0.01, max_iter=epochs, tol=0, random_state=seed
    )
    with warnings.catch_warnings(action="ignore"):
        return network.fit(features.astype(np.float32), labels)


def untrained(features, labels, seed):
    weights = np.random.default_rng(seed).normal(size=(features.shape[1], 10))
    return lambda rows: (odds := np.exp(rows @ weights / 10)) / odds.sum(1, keepdims=True)


def classifier_trial(features, labels, trainer, settings, seed, shares=SHARES):
    rng = np.random.default_rng(seed)
    data, _, padding = parts = split(len(labels), settings["sizes"], rng)
    rows = [[{"features": features[at], "label": labels[at]} for at in part] for part in parts]
    given = dict(zip(("data", "population", "padding"), rows, strict=True))
    given |= {"trainer": trainer, "references": settings["references"], "seed": seed}
    with tempfile.TemporaryDirectory() as folder:
        for number, share in enumerate(shares):
            used = training_set(data, padding, share, rng)
            target = trainer(features[used], labels[used], int(rng.integers(2**31)))
            kept = {"reuse": folder} if number else {"out": folder}
            yield assay.privacy_usage(target, random_split=True, **given, **kept).findings[0]


class UpperBlocks:
    """SmolLM2 on TOFU's shortest rows, with the frozen blocks' outputs kept."""

    def __init__(self, folder, count):
        import torch
        import transformers

        files = (folder / f"{name}_perturbed.json" for name in ("forget10", "retain"))
        rows = [json.loads(line) for path in files for line in path.read_text().splitlines()]
        rows = sorted(rows, key=lambda row: len(row["question"] + row["answer"]))[:count]
        encode = transformers.AutoTokenizer.from_pretrained(MODEL).encode
        self.starts = [len(encode(row["question"])) for row in rows]
        self.ids = [torch.tensor(encode(f"{row['question']} {row['answer']}")) for row in rows]
        model = transformers.AutoModelForCausalLM.from_pretrained(MODEL, dtype=torch.bfloat16)
        self.body = model.requires_grad_(False).model
        self.words = torch.cat(self.ids).unique()
        self.head = model.lm_head.weight[self.words].float()
        layers, norm = self.body.layers, self.body.norm
        self.body.layers, self.body.norm, self.states = layers[:-BLOCKS], torch.nn.Identity(), []
        for start in range(0, count, BATCH):
            ids = torch.nn.utils.rnn.pad_sequence(self.ids[start : start + BATCH], True)
            found = self.body(ids, use_cache=False).last_hidden_state
            self.states += [
                each[: len(x)] for each, x in zip(found, self.ids[start:], strict=False)
            ]
        self.body.layers, self.body.norm, self.body.embed_tokens = layers[-BLOCKS:], norm, None

    def losses(self, body, rows):
        """Each row's loss per token of its answer."""
        import torch

        states = torch.nn.utils.rnn.pad_sequence([self.states[at] for at in rows], True)
        states = torch.nn.functional.pad(states, (0, 0, 0, -states.shape[1] % 8))
        answers = [self.ids[at][self.starts[at] :] for at in rows]
        with torch.autocast("cpu", torch.bfloat16):
            last = body(inputs_embeds=states, use_cache=False).last_hidden_state
        spans = [
            x[self.starts[at] - 1 : len(self.ids[at]) - 1] for x, at in zip(last, rows, strict=True)
        ]
        read, wanted = torch.cat(spans), torch.searchsorted(self.words, torch.cat(answers))
        logits = read.float() @ self.head.T
        each = torch.nn.functional.cross_entropy(logits, wanted, reduction="none")
        return torch.stack([x.mean() for x in each.split(list(map(len, answers)))])

    def losses_after(self, trained, scored, epochs, rng):
        import peft
        import torch

        torch.manual_seed(int(rng.integers(2**31)))
        lora = peft.LoraConfig(r=RANK, lora_alpha=2 * RANK, target_modules="all-linear")
        body = peft.get_peft_model(copy.deepcopy(self.body), lora)
        weights = [each for each in body.parameters() if each.requires_grad]
        optimiser = torch.optim.AdamW(weights, RATE, weight_decay=0)
        batches = [
            batch
            for _ in range(epochs)
            for batch in np.array_split(rng.permutation(trained), len(trained) // BATCH)
        ]
        for step, batch in enumerate(batches):
            optimiser.param_groups[0]["lr"] = RATE * (1 - step / len(batches))
            optimiser.zero_grad()
            self.losses(body, batch).mean().backward()
            torch.nn.utils.clip_grad_norm_(weights, 1)
            optimiser.step()
        with torch.no_grad():
            batches = np.array_split(scored, len(scored) // BATCH)
            return torch.cat([self.losses(body, batch) for batch in batches]).tolist()


def language_trial(model, settings, seed, shares=SHARES):
    rng = np.random.default_rng(seed)
    data, population, padding = split(len(model.ids), settings["sizes"], rng)
    scored = np.sort(np.concatenate([data, population]))

    def table(trained, column, marked):
        losses = model.losses_after(trained, scored, settings["epochs"], rng)
        cells = zip(scored.tolist(), losses, strict=True)
        return [{"id": at, "loss": loss, column: at in marked} for at, loss in cells]

    references = []
    for _ in range(settings["references"] // 2):
        for half in np.array_split(rng.permutation(data), 2):
            references.append(table(training_set(half, padding, 1, rng), "member", half))
    for share in shares:
        target = table(training_set(data, padding, share, rng), "population", population)
        yield assay.privacy_usage(scores=[target, *references]).findings[0]


def summarise(name, trial, seeds):
    print(f"{name}: the estimate (interval) at shares {', '.join(map(str, SHARES))}")
    found = []
    for seed in seeds:
        findings = list(trial(seed))
        found.append(
            [
                [x.value, *x.interval, x.details["share guessed"]] if x.interval else [np.nan] * 4
                for x in findings
            ]
        )
        shown = ", ".join("{:.3f} ({:.2f} to {:.2f})".format(*each) for each in found[-1])
        print(f"  seed {seed}: {shown}")
    value, low, high, plain = np.moveaxis(np.array(found), 2, 0)
    errors, covered = np.abs(value - SHARES), (low <= SHARES) & (high >= SHARES)
    for title, figures in {
        "mean error": errors.mean(0),
        "largest error": errors.max(0),
        "mean error of plain averaging": np.abs(plain - SHARES).mean(0),
        "mean width": (high - low).mean(0),
    }.items():
        print(f"  {title}: {np.round(figures, 3)}")
    print(f"  error under 0.1 in {(errors < 0.1).sum()} of {errors.size}; covered {covered.sum()}")


def control(findings):
    refused = [each.value is None for each in findings]
    print(f"  control, untrained: not identifiable in {sum(refused)} of {len(refused)}")


def try_classifiers(name, features, labels, trainer, settings, seed):
    seeds = range(seed, seed + settings["seeds"])
    summarise(name, partial(classifier_trial, features, labels, trainer, settings), seeds)
    trial = partial(classifier_trial, features, labels, untrained, settings, shares=[0.5])
    control([finding for each in seeds[:5] for finding in trial(each)])


def try_mnist(folder, seed):
    (pixels, labels), rng = digits(folder / "mnist"), np.random.default_rng(seed)
    for settings in (MNIST, NOISY):
        drawn = rng.random(len(labels)) < settings["noise"]
        given = np.where(drawn, rng.integers(10, size=len(labels)), labels)
        name = f"MNIST with {settings['noise']:.0%} of labels drawn at random"
        trainer = partial(perceptron, epochs=settings["epochs"])
        try_classifiers(name, pixels, given, trainer, settings, seed)


def try_tofu(folder, seed):
    model = UpperBlocks(folder / "tofu", sum(TOFU["sizes"]))
    summarise("TOFU", partial(language_trial, model, TOFU), range(seed, seed + TOFU["seeds"]))
    control(language_trial(model, TOFU | {"epochs": 0, "references": 2}, seed, [0.5]))


def nearest(features, labels, seed):
    def predict(rows):
        votes = np.exp(-2 * ((rows[:, None] - features) ** 2).sum(2)) @ np.eye(10)[labels] + 0.01
        return votes / votes.sum(1, keepdims=True)

    return predict


def run(data, seed):
    if data is None:
        rng = np.random.default_rng(seed)
        made_up = rng.normal(size=(180, 4)), rng.integers(10, size=180)
        settings = {"seeds": 1, "sizes": (60, 60, 60), "references": 4}
        try_classifiers("Made-up rows", *made_up, nearest, settings, seed)
    else:
        try_mnist(Path(data), seed)
        try_tofu(Path(data), seed)
