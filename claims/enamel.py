"""Code that is right is often slow: eff@1 lies far below pass@1.

--data is a folder with enamel/enamel.csv and humaneval/HumanEval.jsonl.gz. HumanEval's canonical
solutions answer the 142 problems that ENAMEL scores. The control answers with ENAMEL's own
references, and should get about 1. The problems are dealt into three parts, each with its own seed.
"""

import random

import numpy as np

import assay
from assay.checks.builtin.code.efficiency import best_of
from assay.data.reader import read_table

LEFT_OUT = {2, 23, 41, 45, 53, 60, 71, 92, 97, 99, 102, 123, 124, 135, 137, 138, 144, 148}
LEFT_OUT |= {156, 157, 159, 160}
PARTS = 3
MADE_UP = {
    "prompt": "def triangle(n):\n    '''Add up 1 to n.'''\n",
    "inputs": "def generate_input(size):\n    return (size,)",
    "levels": "5 50 5000 50000",
    "reference_solution": "    return n * (n + 1) // 2",
    "canonical": "    return sum(range(n + 1))",
}


def rows_of(path):
    table = read_table(path, {"task_id", "prompt"})
    return [table.row(at) for at in range(len(table))]


def problems_in(folder):
    canonical = {
        row["task_id"]: row["prompt"] + row["canonical_solution"]
        for row in rows_of(folder / "humaneval/HumanEval.jsonl.gz")
    }
    return [
        {**row, "canonical": canonical[row["task_id"]]}
        for at, row in enumerate(rows_of(folder / "enamel/enamel.csv"))
        if at not in LEFT_OUT
    ]


def answering(problems, column):
    def model(prompt):
        code = next(each[column] for each in problems if each["prompt"].strip() in prompt)
        return f"```python\n{code}\n```"

    return model


def trial(problems, seed):
    models = [answering(problems, column) for column in ("reference_solution", "canonical")]
    (finding,) = assay.audit(
        *models, suite=problems, scorer="code", seed=seed, all_items=True
    ).findings
    figures = {row[0]: (row[1], row[3]) for row in finding.tables[0].rows}
    print(f"seed {seed}: {finding.items} problems, {finding.errors} errors, {finding.verdict}")
    return figures | {"eff@1, capped at 1": (finding.baseline, finding.candidate)}


def run(data, seed):
    problems = problems_in(data) if data else [MADE_UP]
    random.Random(seed).shuffle(problems)
    parts = [part for at in range(PARTS) if (part := problems[at::PARTS])]
    results = [trial(part, seed + at) for at, part in enumerate(parts)]
    for side, name in enumerate(("control, the references", "canonical solutions")):
        for figure in ("pass@1", "eff@1", "eff@1, capped at 1"):
            values = [each[figure][side] for each in results]
            mean = np.average(values, weights=list(map(len, parts)))
            print(f"{name}: {figure} {mean:.3f} ({min(values):.3f} to {max(values):.3f})")
    scores = np.random.default_rng(seed).random((2000 if data else 50, 100))
    estimated = np.std([best_of(list(each), 10) for each in scores])
    print(
        f"deviation of eff@10 on uniform scores: {estimated:.3f} from all 100, "
        f"{scores[:, :10].max(1).std():.3f} from the best of ten"
    )
