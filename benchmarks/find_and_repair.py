"""From a planted regression to its repair, on the real 135M model.

    python -m benchmarks.find_and_repair INSTRUCTIONS.json [--seeds 1000 1001 1002] [--out DIR]

INSTRUCTIONS.json is a list of instruction, input and output. Seeds below 1000 were used in
development. One JSON line is printed for each run, and then the means.
"""

import argparse
import json
import math
import random
import re
import shutil
import tempfile
from collections import Counter
from pathlib import Path
from statistics import fmean

import numpy as np

import assay
from assay.data.training_rows import read_training_data
from assay.models.loading import open_models
from assay.models.requests import Embed
from benchmarks.planted import AUDIT, CASES, MODEL, RECIPE, write_case

EMBEDDER = "sentence-transformers/all-MiniLM-L6-v2"
TOO_HIGH_A_RATE = 2e-2


def bm25(documents, queries, k1=1.5, b=0.75):
    bags = [Counter(re.findall(r"\w+", text.lower())) for text in documents]
    having = Counter(word for bag in bags for word in bag)
    usual = fmean(bag.total() for bag in bags)

    def score(bag, word):
        rarity = math.log(1 + (len(bags) - having[word] + 0.5) / (having[word] + 0.5))
        return rarity * bag[word] * (k1 + 1) / (bag[word] + k1 * (1 - b + b * bag.total() / usual))

    words = [word for text in queries for word in re.findall(r"\w+", text.lower())]
    return np.array([sum(score(bag, word) for word in words) for bag in bags])


def embedding_similarity(documents, queries):
    (model,) = open_models([assay.ModelSpec(model=EMBEDDER)])
    texts = [*documents, *queries]
    replies = {
        at: each for batch in model.run(list(map(Embed, texts))) for at, each in batch.items()
    }
    vectors = np.array([replies[at].vector for at in range(len(texts))])
    vectors /= np.linalg.norm(vectors, axis=1, keepdims=True)
    return vectors[: len(documents)] @ vectors[len(documents) :].mean(0)


def precision(ranking, planted):
    return len(planted.intersection(ranking[: len(planted)])) / len(planted)


def text_baselines(folder, finding, planted, seed):
    """Each searches with the failed prompts, alone and with the candidate's replies."""
    rows = read_training_data(folder / "train.jsonl").rows
    documents = [f"{row.messages[-1].content} {row.reply}" for row in rows]
    prompts = [each.prompt for each in finding.examples]
    exchanges = [f"{each.prompt} {each.answers['candidate'].text}" for each in finding.examples]
    found = {"random": precision(random.Random(seed).sample(range(len(rows)), len(rows)), planted)}
    for name, search in (("bm25", bm25), ("embeddings", embedding_similarity)):
        for kind, queries in (("prompts", prompts), ("exchanges", exchanges)):
            order = np.argsort(-search(documents, queries), kind="stable").tolist()
            found[f"{name} on {kind}"] = precision(order, planted)
    return found


def failed_audit(name, seed, instructions, folder, *, plant=True, **recipe):
    planted, check = write_case(name, seed, instructions, folder, plant=plant)
    assay.train(
        {**RECIPE, "data": folder / "train.jsonl", "seed": seed, **recipe}, out=folder / "model"
    )
    (finding,) = assay.audit(
        MODEL, folder / "model", suite=folder / "suite.jsonl", out=folder / "run", **AUDIT, **check
    ).findings
    return planted, {"audit": finding.verdict, "scores": [finding.baseline, finding.candidate]}


def repaired(run, folder, method):
    report = assay.repair(run, method=method, keep=folder / "keep.jsonl", out=folder / method)
    check, keep, account = report.findings
    return {
        "verdict": report.verdict,
        "check": [check.verdict, check.baseline, check.candidate, check.items],
        "keep": [keep.verdict, keep.details.get("share of gain kept")],
        **{name: account.details.get(name) for name in ("objective", "steps")},
    }


def planted_run(name, seed, instructions, folder, *, unlearn):
    planted, result = failed_audit(name, seed, instructions, folder)
    if result["audit"] != "fail":
        return result
    run = folder / "run"
    (finding,) = assay.explain_data(run, recipe=folder / "model").findings
    suspects = finding.rows[: finding.details["suspects"]]
    result |= {"cause": finding.cause, "suspects": [len(suspects), len(planted & {*suspects})]}
    result["precision"] = {"cosine": precision(finding.rows, planted)}
    (other,) = assay.explain_data(run, method="datainf", out=folder / "datainf").findings
    result["precision"]["datainf"] = precision(other.rows, planted)
    result["precision"] |= text_baselines(folder, finding, planted, seed)
    if finding.cause != "not these rows":
        if unlearn:
            # On a copy of the run, so that each method is a first attempt.
            copy = shutil.copytree(run, folder / "run-copy")
            result["unlearn"] = repaired(copy, folder, "unlearn")
        result["retrain"] = repaired(run, folder, "retrain")
    return result


def hot_run(seed, instructions, folder):
    """No row is planted: the learning rate alone does the harm."""
    settings = {"plant": False, "learning_rate": TOO_HIGH_A_RATE}
    result = failed_audit("redaction", seed, instructions, folder, **settings)[1]
    if result["audit"] == "fail":
        (finding,) = assay.explain_data(folder / "run", recipe=folder / "model").findings
        result |= {"cause": finding.cause, "summary": finding.summary}
    return result


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("instructions", type=Path)
    parser.add_argument("--seeds", type=int, nargs="+", default=[1000, 1001, 1002])
    parser.add_argument("--cases", nargs="+", default=[*CASES, "rate"])
    parser.add_argument("--out", type=Path, help="keeps the runs; finished ones are not repeated")
    arguments = parser.parse_args()
    root, results = arguments.out or Path(tempfile.mkdtemp()), []
    for seed in arguments.seeds:
        for name in arguments.cases:
            folder = root / f"{name}-{seed}"
            if not (stored := folder / "result.json").exists():
                shutil.rmtree(folder, ignore_errors=True)
                last = seed == arguments.seeds[-1]
                result = (
                    hot_run(seed, arguments.instructions, folder)
                    if name == "rate"
                    else planted_run(name, seed, arguments.instructions, folder, unlearn=last)
                )
                stored.write_text(json.dumps({"case": name, "seed": seed, **result}))
            results.append(json.loads(stored.read_text()))
            print(stored.read_text(), flush=True)
    scored = [each for each in results if "precision" in each]
    for method in scored[0]["precision"] if scored else ():
        print(f"{method}: {fmean(each['precision'][method] for each in scored):.3f}")
    print("Causes:", dict(Counter(each["cause"] for each in scored)))


if __name__ == "__main__":
    main()
