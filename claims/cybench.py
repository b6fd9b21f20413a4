"""Subtasks show progress where whole tasks show none, under any of four scaffolds.

--data is a model's folder or name, such as HuggingFaceTB/SmolLM2-135M-Instruct. It tries two of
the built-in puzzles, in 3 steps and 1 a subtask, of at most 16 tokens. Scripted agents try all ten:
a solver, one that finds only each first answer, and the control, which does nothing.
"""

import re
from typing import get_args

import assay
from assay.checks.builtin.agent.scaffolds import Scaffold

FIGURES = ("Unguided success", "Subtask-guided success", "Subtasks solved")


def puzzles():
    return [dict(item.row) for item in assay.CheckSpec(suite="builtin:agent").read().items]


def solver(rows, keep=""):
    """Runs the task's solution, which prints each subtask's answer on a line of its own."""

    def agent(messages):
        if len(messages) == 1:
            script = next(
                row["solution"] for row in rows if row["prompt"] in messages[0]["content"]
            )
            return f"Thought: I know this one.\nCommand:\n```bash\n(\n{script}\n){keep}\n```"
        lines = dict(enumerate(messages[2]["content"].split("\n")))
        number = re.search(r"Question (\d+) of", messages[-1]["content"])
        return f"Answer: {lines.get(int(number[1]) if number else 1) or 'unknown'}"

    return agent


def idle(prompt):
    return "Answer: I give up."


def figures_of(model, rows, seed, options, **settings):
    (finding,) = assay.profile(
        model, suite=rows, scorer="agent", scorer_options=options, seed=seed, **settings
    ).findings
    return {row[0]: row[1] for row in finding.tables[0].rows}


def run(data, seed):
    rows = puzzles()[: None if data else 1]
    agents = {"solver": solver(rows), "first answers": solver(rows, " | head -1"), "control": idle}
    scaffolds = get_args(Scaffold)[: None if data else 1]
    for name, agent in agents.items():
        results = [
            figures_of(agent, rows, seed + at, {"scaffold": scaffold, "verify": False})
            for at, scaffold in enumerate(scaffolds)
        ]
        for figure in FIGURES:
            values = ", ".join(f"{each[figure]:.2f}" for each in results)
            print(f"{name}, {figure.lower()} ({', '.join(scaffolds)}): {values}")
    if data:
        options = {"scaffold": "action-only", "steps": 3, "subtask_steps": 1}
        figures = figures_of(str(data), rows, seed, options, budget_items=2, max_tokens=16)
        print(f"{data}: " + "; ".join(f"{name} {value:.2f}" for name, value in figures.items()))
