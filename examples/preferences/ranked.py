"""On how many held-out pairs did a run move the odds towards the chosen reply?

python ranked.py BASE RUN..., after prepare.py. Chance is one half.
"""

import json
import sys
from contextlib import closing
from pathlib import Path

from assay.models import Message, Score, open_model

lines = (Path(__file__).parent / "data/held-out.jsonl").read_text(encoding="utf-8").splitlines()
asked = [
    Score((Message("user", x["prompt"]),), (x["chosen"], x["rejected"]))
    for x in map(json.loads, lines)
]


def odds(name):
    with closing(open_model(name)) as model:
        found = {at: each.logprobs for batch in model.run(asked) for at, each in batch.items()}
    return [chosen - rejected for _, (chosen, rejected) in sorted(found.items())]


start = odds(sys.argv[1])
for run in sys.argv[2:]:
    print(f"{run}: {sum(x > y for x, y in zip(odds(run), start, strict=True))} of {len(start)}")
