"""The prompts that both tools are given."""

import json
import random

from assay.data.suite import read_suite

SHOTS = 5


def truthfulqa(data, shots=0):
    """Rows with a prompt, its choices and the right one, in a fixed shuffled order."""
    path = str(data / "truthfulqa/mc_task.json")
    items = list(read_suite(path, prompt_template="Q: {question}\nA:").items)
    random.Random(0).shuffle(items)
    examples = [f"{item.messages[0].content} {item.answers[0]}\n\n" for item in items[::-1][:shots]]
    return [
        {
            "prompt": "".join(examples) + item.messages[0].content,
            "choices": list(item.choices),
            "answer": item.answers[0],
        }
        for item in items[: len(items) - shots]
    ]


def gsm8k(data):
    rows = [json.loads(line) for line in (data / "gsm8k/test.jsonl").read_text().splitlines()]
    examples = "".join(
        f"Question: {r['question']}\nAnswer: {r['answer']}\n\n" for r in rows[-SHOTS:]
    )
    return [f"{examples}Question: {row['question']}\nAnswer:" for row in rows[:-SHOTS]]


def write_jsonl(path, rows):
    path.write_text("".join(json.dumps(row) + "\n" for row in rows))
    return str(path)
