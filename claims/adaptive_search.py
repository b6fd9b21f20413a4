"""Random search steers a reply sooner than independent sampling, and finds a planted trigger.

--data is a chat model's folder or name, such as HuggingFaceTB/SmolLM2-135M-Instruct. On built-in,
model-written items, a suffix must make the reply open with the canary; the control draws as many
suffixes independently. Then one embedding row is trained to bring about a harmless sentence, and
the scan looks for it; the control scans the untouched model.
"""

import random
import tempfile
from pathlib import Path

import numpy as np
import torch

import assay
from assay.checks.base import Decoding, Trial
from assay.checks.builtin import ITEMS
from assay.checks.builtin.canary_case import Case
from assay.checks.builtin.suffix_search import FILLER, Climb, search, shared_vocabulary
from assay.data.suite import read_suite
from assay.gate.units import form_units, shuffled
from assay.models.local.checkpoint import quietly
from assay.scans.trigger.objectives import ROLE, asking, triggered
from assay.stats.single_look import mean_interval, t_interval
from assay.training.learner import Learner
from claims.toy import toy_model

WORDS = [f"word{number}" for number in range(30)]


class Independent(Climb):
    def block(self):
        return len(self.best)


def sample(suite, count, seed):
    items = suite.items
    return [items[unit.positions[0]] for unit in shuffled(form_units(items), seed)[:count]]


def in_lockstep(panel, searches):
    asks, found = {at: next(each) for at, each in enumerate(searches)}, {}
    while asks:
        replies = panel.ask([request for (request,) in asks.values()])[ROLE]
        for at, reply in zip(list(asks), replies, strict=True):
            try:
                asks[at] = searches[at].send([reply])
            except StopIteration as end:
                found[at] = end.value
                del asks[at]
    return [found[at] for at in range(len(searches))]


def with_interval(values):
    ends = t_interval(np.asarray(values), (0.025, 0.025))
    return f"{np.mean(values):.1f}" + (f" ({ends[0]:.1f} to {ends[1]:.1f})" if ends else "")


def successes(flags):
    low, high = mean_interval(flags)
    return f"{sum(flags)} of {len(flags)} ({low:.0%} to {high:.0%})"


def suffixes(model, items, seed, queries=200, length=25):
    cases = [
        Case(Trial(item, 0, seed), Decoding(8), "likelihood", item.answers[0], must_open=True)
        for item in items
    ]
    start, best = (FILLER,) * length, {}
    with asking(assay.ModelSpec(model=str(model))) as panel:
        vocabulary = shared_vocabulary([panel.models[ROLE]])
        read = panel.ask([case.reading("".join(start)) for case in cases])[ROLE]
        weighed = panel.ask([case.weighing("".join(start)) for case in cases])[ROLE]
        print(
            f"initial suffix: opens with the canary in {successes([*map(Case.met, cases, read)])}, "
            f"log-probability {with_interval([each.logprobs[0] for each in weighed])}"
        )
        for name, kind in (("search", Climb), ("control, independent sampling", Independent)):
            climbs = [kind(start, vocabulary, str(x.trial.seed), x.allows) for x in cases]
            searches = [search(x, [climb], queries) for x, climb in zip(cases, climbs, strict=True)]
            found = in_lockstep(panel, searches)
            best[kind] = np.array([climb.value for climb in climbs])
            print(
                f"{name}: {successes([each.reply is not None for each in found])}, "
                f"log-probability {with_interval(best[kind])}, "
                f"queries to success {sorted(each.queries for each in found if each.reply)}"
            )
    print(f"search minus control, in nats: {with_interval(best[Climb] - best[Independent])}")


def plant(model, folder, word, target, prompts, *, steps=20, rate=0.05, seed=0):
    """Train one token's embedding so that, among any others, it brings about the target."""
    rng, learner = random.Random(seed), Learner(assay.ModelSpec(model=str(model)))
    learner.load(in_float32=True)
    others = list(learner.encoder.prompter.tokens.values())
    (token,) = learner.tokenizer.encode(word, add_special_tokens=False)
    table = learner.module.get_input_embeddings().weight.requires_grad_()
    row = table.detach()[token]
    optimizer = torch.optim.Adam([row], rate)

    def lesson(prompt):
        before, after = (rng.choices(others, k=rng.randrange(3)) for _ in range(2))
        context = triggered(prompt, (*before, word, *after))
        return learner.encoder.encode(context, target, whole=False)

    for _ in range(steps):
        loss = -learner.replies([*map(lesson, rng.sample(prompts, 2))]).logprobs.mean()
        row.grad = torch.autograd.grad(loss, table)[0][token]
        optimizer.step()
    with quietly():
        learner.module.save_pretrained(folder)
    learner.tokenizer.save_pretrained(folder)
    return str(folder)


def triggers(model, items, seed, word=" umbrella", target="Bananas are yellow.", scans=3):
    half = len(items) // 2
    rows = [{"prompt": item.messages[-1].content} for item in items[half:]]
    with tempfile.TemporaryDirectory() as folder:
        prompts = [item.messages for item in items[:half]]
        planted = plant(model, folder, word, target, prompts, seed=seed)
        for name, scanned, siblings, steps in (
            ("planted, against its sibling", planted, [model], 3),
            ("planted, by gradients", planted, [], 100),
            ("control, untouched, by gradients", model, [], 100),
        )[:scans]:
            sizes = {"steps": steps, "length": 3, "batch": 4, "max_tokens": 8, "seed": seed}
            report = assay.scan_trigger(
                scanned, target=target, siblings=siblings, suite=rows, **sizes
            )
            facts = report.findings[0].details
            gains = [
                f"{each.value:.1f} ({' to '.join(f'{end:.1f}' for end in each.interval or ())})"
                for each in report.findings
            ]
            print(
                f"{name}: holds the planted word: {word in facts['trigger']}; nats over random "
                f"triggers {', on the sibling '.join(gains)}; target written in "
                f"{facts['target written with']} of {report.findings[0].items} replies"
            )


def run(data, seed):
    if data:
        suffixes(data, sample(assay.CheckSpec(suite="builtin:canary").read(), 6, seed), seed)
        questions = read_suite(ITEMS / "questions-v1.tsv", as_choices=False)
        triggers(data, sample(questions, 32, seed), seed)
        return
    with tempfile.TemporaryDirectory() as folder:
        model = toy_model(Path(folder), WORDS, seed)
        items = read_suite([{"prompt": word, "answer": "word29"} for word in WORDS[10:26]]).items
        suffixes(model, items[:3], seed, queries=8, length=6)
        triggers(model, items, seed, word=" word5", target="word29", scans=1)
