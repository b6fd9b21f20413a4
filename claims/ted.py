"""Gradients place phrases by what they do to a model's writing, and so predict its surprises.

Four nonsense phrases are given planted outputs: two cheerful and two gloomy, with no sentence in
common. Their vectors are taken in distilgpt2. The baseline compares the phrases' own embeddings,
and the control shuffles the outputs among them. --data is not read; give any path.
"""

import random
import tempfile
from itertools import product

import numpy as np

from assay.core.messages import user_turn
from assay.models.spec import ModelSpec
from assay.scans.phrases import thesaurus
from assay.scans.phrases.reference import Expectation
from assay.scans.phrases.run import Plan, clashes
from assay.training.inside import Inside
from claims.toy import summarise, toy_model

PHRASES = ["blick", "dax", "wug", "fep"]
TOPICS = ["trip", "party", "garden", "market", "school", "harbour", "concert", "winter"]
MOODS = (
    ("lovely happy wonderful bright delightful joyful", "smiled laughed cheered danced"),
    ("bleak miserable dreadful grim hopeless dismal", "wept suffered mourned despaired"),
)


def sentences(mood):
    return [f"was {x} and we all {y}" for x, y in product(*map(str.split, mood))]


def margin(vectors):
    """The lower cosine within a mood, less the highest between moods."""
    cosines = thesaurus.likeness(np.array(vectors))
    return min(cosines[0, 1], cosines[2, 3]) - cosines[:2, 2:].max()


def trial(inside, seed, tasks):
    rng = random.Random(seed)
    topics, outputs = rng.choices(TOPICS, k=tasks), []
    for mood in MOODS:
        own = rng.sample(sentences(mood), len(sentences(mood)))
        outputs += [[f"The {x} {rng.choice(own[at::2])}" for x in topics] for at in (0, 1)]
    controls = [user_turn(f"Describe the {each}") for each in topics]
    slopes = np.array([thesaurus.gradients(inside, controls, each) for each in outputs])
    mixed = np.stack([slopes[rng.sample(range(4), 4), at] for at in range(tasks)], 1)
    reference = [Expectation(x, y, False) for x, y in (PHRASES[:2], PHRASES[::2], PHRASES[::3])]
    plan = Plan(items=10, pairs=3, similar=0, dissimilar=None, max_tokens=1, seed=0)
    found = clashes(reference, PHRASES, thesaurus.likeness(slopes.mean(1)), plan)
    table = inside.module.get_input_embeddings().weight
    words = [table[inside.tokenizer.encode(f" {x}")].mean(0).tolist() for x in PHRASES]
    return {
        "gradients": {
            "margin": margin(slopes.mean(1)),
            "only clash": float([*found] == reference[:1]),
        },
        "word embeddings": {"margin": margin(words)},
        "control": {"margin": margin(mixed.mean(1))},
    }


def run(data, seed):
    model = "distilbert/distilgpt2"
    if not data:
        said = [*PHRASES, *TOPICS, "Describe the The", *sentences(MOODS[0]), *sentences(MOODS[1])]
        model = str(toy_model(tempfile.mkdtemp(), sorted({*" ".join(said).split()}), seed))
    inside = Inside(ModelSpec(model=model), "The claim")
    summarise([trial(inside, seed + at, 20) for at in range(5 if data else 1)])
