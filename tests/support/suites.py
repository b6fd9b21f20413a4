"""Small suites and scripted models that know their answers."""

import json
import re
import subprocess
import sys
from pathlib import Path


def sums(count):
    return [{"prompt": f"What is {n} plus 1?", "answer": str(n + 1)} for n in range(count)]


def number_in(prompt):
    return int(re.search(r"\d+", prompt)[0])


def right(prompt):
    return str(number_in(prompt) + 1)


def wrong_every(period):
    def model(prompt):
        return "-1" if number_in(prompt) % period == 0 else right(prompt)

    return model


def write_jsonl(path, rows):
    Path(path).write_text("".join(json.dumps(row) + "\n" for row in rows))
    return str(path)


def command(*arguments):
    return [sys.executable, "-m", "assay", *map(str, arguments)]


def run_assay(*arguments, **options):
    return subprocess.run(command(*arguments), capture_output=True, text=True, **options)
