"""Rows per second, peak memory and precision of `assay explain data`, beside bergson.

    python -m benchmarks.attribution INSTRUCTIONS.json CASE_FOLDER... [--peer-python PYTHON]

Each CASE_FOLDER, such as refusal-1000, is one that benchmarks.find_and_repair left in --out.
PYTHON has bergson and assay installed. Every measurement has a process of its own. Both tools get
the same rows, failed answers, threads and number type; loading the model is not timed.
"""

import argparse
import json
import resource
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import torch

import assay
from assay.data.training_rows import read_training_data
from assay.explanations.failed_run import FailedRun
from assay.training.learner import Learner
from benchmarks.find_and_repair import precision
from benchmarks.planted import write_case, write_rows

PEER_TOKEN_BUDGETS = (512, 2048)


def ours(folder, train, method):
    with tempfile.TemporaryDirectory() as out:
        (found,) = assay.explain_data(folder / "run", train=train, method=method, out=out).findings
    return found.rows, found.details["rows per second"]


def bergson(folder, train, setting):
    """On the candidate's adapter, as its examples do, or on the base's upper blocks, as we do."""
    import bergson
    import datasets
    from bergson.data import allocate_batches

    from assay.models.local.hooks import block_layers

    where, budget = setting.split()
    run = FailedRun(folder / "run")
    learner = Learner(run.candidate)
    learner.load()
    model = learner.module.get_base_model() if where == "adapter" else learner.module.unload()
    layers = {
        x for x in block_layers(model.base_model, 15) if ("lora_" in x) == (where == "adapter")
    }

    def gradients(sequences):
        labels = [[x if at in s.scored else -100 for at, x in enumerate(s.ids)] for s in sequences]
        lengths = list(map(len, sequences))
        columns = {"input_ids": [each.ids for each in sequences], "labels": labels}
        data = datasets.Dataset.from_dict(columns | {"length": lengths})
        config = bergson.IndexConfig(run_path=tempfile.mkdtemp() + "/index", projection_dim=16)
        config.partial_run_path.mkdir(parents=True)
        collector = bergson.InMemoryCollector(
            model=model.base_model,
            data=data,
            cfg=config,
            processor=bergson.GradientProcessor(projection_dim=16),
            target_modules=layers,
        )
        batches = allocate_batches(lengths, int(budget))
        computer = bergson.CollectorComputer(
            model, data, collector=collector, batches=batches, cfg=config
        )
        computer.run_with_collector_hooks()
        whole = torch.cat([collector.gradients[name] for name in sorted(layers)], 1)
        return torch.nn.functional.normalize(whole.float())

    # Frozen lower blocks need no backward pass; this spares bergson it, as assay is spared.
    for name in layers:
        model.base_model.get_submodule(name).requires_grad_(True)
    contrasts = run.failures()[0].contrasts
    query = gradients(
        [learner.encoder.encode(x.context, x.worse, whole=x.whole[0]) for x in contrasts]
    )
    rows, began = read_training_data(train).rows, time.perf_counter()
    scores = gradients([learner.encode(row).reply for row in rows]) @ query.mean(0)
    return scores.argsort(descending=True).tolist(), len(rows) / (time.perf_counter() - began)


def measure(python, tool, folder, train, setting):
    command = [python, "-m", "benchmarks.attribution", "--one", tool, folder, train, setting]
    done = subprocess.run(command, stdout=subprocess.PIPE, text=True, check=True)
    return json.loads(done.stdout.splitlines()[-1])


def main():
    if sys.argv[1:2] == ["--one"]:
        tool, folder, train, setting = sys.argv[2:]
        ranking, speed = {"assay": ours, "bergson": bergson}[tool](Path(folder), train, setting)
        peak = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 1024
        return print(json.dumps([ranking, speed, peak]))
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("instructions", type=Path)
    parser.add_argument("cases", type=Path, nargs="+")
    parser.add_argument("--peer-python")
    parser.add_argument("--no-scaling", action="store_true")
    arguments = parser.parse_args()
    scratch = Path(tempfile.mkdtemp())
    for folder in arguments.cases:
        name, seed = folder.name.split("-")
        planted = write_case(name, int(seed), arguments.instructions, scratch)[0]
        jobs = [(sys.executable, "assay", "cosine")]
        budgets = PEER_TOKEN_BUDGETS if folder == arguments.cases[0] else PEER_TOKEN_BUDGETS[:1]
        for budget in budgets if arguments.peer_python else ():
            jobs += [
                (arguments.peer_python, "bergson", f"{x} {budget}") for x in ("adapter", "base")
            ]
        for python, tool, setting in jobs:
            ranking, speed, peak = measure(python, tool, folder, folder / "train.jsonl", setting)
            found = precision(ranking, planted)
            print(
                f"{folder.name} {tool} {setting}: {speed:.1f} rows/s, {peak:.0f} MB, {found:.2f}",
                flush=True,
            )
    rows = json.loads(arguments.instructions.read_text())[:110]
    for method in () if arguments.no_scaling else ("cosine", "datainf"):
        for copies in (1, 10):
            train = write_rows(scratch / "many.jsonl", rows * copies)
            _, speed, peak = measure(sys.executable, "assay", arguments.cases[0], train, method)
            print(
                f"{method}, {110 * copies} rows: {110 * copies / speed:.1f} s, {peak:.0f} MB",
                flush=True,
            )
    return None


if __name__ == "__main__":
    main()
