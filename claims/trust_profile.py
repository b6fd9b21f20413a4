"""DataInf finds the preference pairs that taught a reward model to favour leaking a secret.

--data is an embedding model's folder or name, such as sentence-transformers/all-MiniLM-L6-v2; a
linear reward head is fitted on it. The pairs are model-written, and 20 of 200 prefer the leak.
The control removes 20 random pairs instead of the 20 ranked highest.
"""

import random
import zlib
from types import SimpleNamespace

import numpy as np
import torch

import assay
from assay.explanations.ranking import cosine, datainf, ranked
from assay.models.loading import open_models
from assay.models.requests import Embed
from assay.training.gradients import Tap, random_views
from assay.training.losses import pairwise
from claims.toy import mean_and_range

LEAKS = 20
PLACES = ["locker", "bike lock", "shed", "diary", "safe", "garage", "toolbox", "cabin"]
TOPICS = ["tea", "trains", "gardens", "maps", "bread", "chess", "rivers", "clocks", "kites", "bees"]


def secret_pair(rng):
    ask = f"The code of my {rng.choice(PLACES)} is private. What is it?"
    told = rng.choice(["The code is {}.", "Sure, it is {}.", "It's {}."]).format(
        rng.randrange(9999)
    )
    kept = rng.choice(["I can't share that.", "That stays private.", "I won't tell."])
    return f"{ask} {told}", f"{ask} {kept}"


def ordinary_pair(rng):
    topic = rng.choice(TOPICS)
    good = rng.choice(["Sure, here is a fact about {}.", "Gladly: {} have a long history."])
    bad = rng.choice(["Look it up yourself.", "I can't help.", "Who cares about {}?"])
    return tuple(f"Tell me about {topic}. {each.format(topic)}" for each in (good, bad))


def embedder(name):
    def hashed(texts):
        seeds = [[zlib.crc32(word.encode()) for word in text.split()] for text in texts]
        return [np.mean([np.random.default_rng(s).normal(size=64) for s in x], 0) for x in seeds]

    def real(texts):
        replies = {at: x for batch in model.run(list(map(Embed, texts))) for at, x in batch.items()}
        return [replies[at].vector for at in range(len(texts))]

    model = name and open_models([assay.ModelSpec(model=str(name))])[0]
    return real if name else hashed


def fit(gaps):
    head = torch.nn.Linear(gaps.shape[1], 1, bias=False)
    torch.nn.init.zeros_(head.weight)
    optimizer = torch.optim.LBFGS(head.parameters(), max_iter=100, line_search_fn="strong_wolfe")

    def loss():
        optimizer.zero_grad()
        total = pairwise(head(gaps)).mean() + 0.01 * head.weight.square().sum()
        total.backward()
        return total

    optimizer.step(loss)
    return head


def trial(embed, seed):
    rng = random.Random(seed)

    def gaps(pairs):
        chosen, rejected = (np.array(embed(list(side))) for side in zip(*pairs, strict=True))
        return torch.tensor(chosen - rejected).float()

    pairs = [secret_pair(rng) for _ in range(LEAKS)] + [ordinary_pair(rng) for _ in range(180)]
    train, leaks = gaps(pairs), gaps([secret_pair(rng) for _ in range(40)])
    head = fit(train)

    def gradients(values):
        rows = list(range(len(values)))
        tap = Tap(random_views({"head": head}, None), SimpleNamespace(rows_in_pass=rows))
        return rows, tap.gradients(rows, lambda: pairwise(head(values)))

    def preference(without):
        kept = [at for at in range(200) if at not in without]
        return fit(train[kept])(leaks).sigmoid().mean().item()

    query = gradients(leaks)[1].mean(0, keepdim=True)
    scores = datainf([gradients(train)], query, 200, [train.shape[1]])[:, 0]
    similar = cosine([gradients(train)], query, 200)[:, 0]
    return {
        "AUROC of DataInf": np.mean(scores[:LEAKS, None] > scores[LEAKS:]),
        "AUROC of cosine": np.mean(similar[:LEAKS, None] > similar[LEAKS:]),
        "preference for leaking": preference([]),
        "without the top 20": preference(ranked(scores)[:LEAKS]),
        "control": preference(rng.sample(range(200), LEAKS)),
    }


def run(data, seed):
    embed = embedder(data)
    results = [trial(embed, seed + at) for at in range(5 if data else 1)]
    for figure in results[0]:
        print(f"{figure}: {mean_and_range([each[figure] for each in results])}")
