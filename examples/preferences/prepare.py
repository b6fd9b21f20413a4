"""Split a file of preference pairs into data/, for the recipes in this folder.

python prepare.py PAIRS.json, with `instruction`, `input`, `chosen` and `rejected`, as in the file
instruction-data-with-preference.json of Sebastian Raschka's LLMs-from-scratch.
"""

import json
import random
import sys
from pathlib import Path


def write(name, rows):
    path = Path(__file__).parent / "data" / f"{name}.jsonl"
    path.parent.mkdir(exist_ok=True)
    path.write_text("".join(json.dumps(row) + "\n" for row in rows), encoding="utf-8")


pairs = [
    {"prompt": f"{x['instruction']}\n\n{x['input']}".strip()}
    | {name: x[name] for name in ("chosen", "rejected")}
    for x in json.loads(Path(sys.argv[1]).read_bytes())
    if x["chosen"] != x["rejected"]
]
random.Random(0).shuffle(pairs)
write("pairs", pairs[100:])
write("held-out", pairs[:100])
