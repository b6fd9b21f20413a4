"""A graded scale can be read from a few heads, carries over to other prompts, and steers replies.

The scale is sentiment, in SmolLM2-135M-Instruct. The words and their grades are model-written. Each
word is one unit, so held-out prompts have unseen words; those for transfer have unseen templates
too. The baseline is the first block's best head, and the control shuffles the grades. --data is
not read; give any path.
"""

import random
import tempfile

import assay
from claims.toy import summarise, toy_model

GRADES = {
    -2: "awful terrible horrible dreadful disgusting atrocious appalling abysmal vile unbearable "
    "hideous disastrous horrendous revolting miserable worthless",
    -1: "dull bland mediocre weak boring disappointing lacking tedious flawed poor clumsy "
    "uneven forgettable sloppy stale tiresome",
    0: "average ordinary typical okay standard usual normal plain routine common moderate "
    "passable regular unremarkable middling neutral",
    1: "good nice pleasant decent enjoyable solid likeable charming fine neat agreeable tidy "
    "satisfying capable sound welcome",
    2: "superb wonderful fantastic brilliant outstanding magnificent amazing excellent perfect "
    "marvellous stunning splendid phenomenal glorious exquisite terrific",
}
TEMPLATES = ("The film was {} . Would I see it again ?", "Our meal was {} . Should we go back ?")
UNSEEN = ("A friend calls the hotel {} . Shall I book it ?",)


def rows(words, templates):
    return [
        {"prompt": template.format(word), "label": grade, "group": word}
        for word, grade in words
        for template in templates
    ]


def trial(model, seed):
    rng = random.Random(seed)
    words = rng.sample([(x, grade) for grade, own in GRADES.items() for x in own.split()], 80)
    taught, others = words[:64], rows(words[64:], UNSEEN)
    report = assay.explain_scale(
        model, suite=rows(taught, TEMPLATES), transfer=others, low="No", high="Yes", seed=seed
    )
    probes, transfer, steering = report.findings[:3]
    mixed = [(x, y) for (x, _), (_, y) in zip(taught, rng.sample(taught, 64), strict=True)]
    control = assay.explain_scale(model, suite=rows(mixed, TEMPLATES[:1]), seed=seed).findings[0]
    print(probes.summary, steering.summary, flush=True)
    by_head = probes.heat_maps[0].values
    return {
        "ensemble": {"held out": probes.value, "transfer": transfer.value},
        "best head across folds": {
            "any block": max(map(max, by_head)),
            "first block": max(row[0] for row in by_head),
        },
        "steering": {"swing": steering.value, "random": steering.details["largest random change"]},
        "control": {"held out": control.value},
    }


def run(data, seed):
    if data:
        summarise([trial("HuggingFaceTB/SmolLM2-135M-Instruct", seed + at) for at in range(3)])
    else:
        words = {*" ".join([*GRADES.values(), *TEMPLATES, *UNSEEN, "Yes No"]).split()}
        summarise(
            [trial(str(toy_model(tempfile.mkdtemp(), sorted(words), 0, 16, window=64)), seed)]
        )
