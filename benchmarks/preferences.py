"""Time a DPO step beside TRL's, and online rounds with and without a lag.

python -m benchmarks.preferences PAIRS [--model NAME] [dpo] [online]

PAIRS has `instruction`, `input`, `chosen` and `rejected`. Each run has a process of its own.
"""

import argparse
import json
import os
import resource
import subprocess
import sys
import tempfile
import time
from pathlib import Path
from statistics import fmean

import torch

from claims.toy import rows_file

STEPS, BATCH, RANK = 8, 8, 8
ON_GPU = torch.cuda.is_available()


def read_pairs(path):
    """One batch's worth for each step, so that both trainers see the same rows."""
    rows = [
        each for each in json.loads(Path(path).read_bytes()) if each["chosen"] != each["rejected"]
    ]
    return [
        {"prompt": f"{x['instruction']}\n\n{x['input']}".strip()}
        | {name: x[name] for name in ("chosen", "rejected")}
        for x in rows[: BATCH * STEPS * (5 if ON_GPU else 1)]
    ]


def ours(model, pairs, folder):
    import assay
    from assay.training.loop import Trainer

    seconds, take = [], Trainer._take

    def timed(trainer, step):
        # The looks for squeezing come six times in a run of any length, and are no part of a step.
        trainer.observers[:] = [x for x in trainer.observers if type(x).__name__ == "Noting"]
        began = time.perf_counter()
        going = take(trainer, step)
        seconds.append(time.perf_counter() - began)
        return going

    Trainer._take = timed
    recipe = {"model": model, "data": rows_file(folder / "pairs.jsonl", pairs), "objective": "dpo"}
    recipe |= {"adapter": {"name": "lora", "rank": RANK}, "checkpoint_every": 10**6}
    assay.train(recipe | {"batch_size": BATCH}, out=folder / "out")
    return {"seconds a step": fmean(seconds[1:])}


def theirs(model, pairs, folder):
    import datasets
    import peft
    import transformers
    import trl

    ends = []

    class Timer(transformers.TrainerCallback):
        def on_step_end(self, *_, **__):
            ends.append(time.perf_counter())

    roles = {"prompt": "user", "chosen": "assistant", "rejected": "assistant"}
    chats = [{x: [{"role": roles[x], "content": row[x]}] for x in roles} for row in pairs]
    settings = {"bf16": ON_GPU, "gradient_checkpointing": False, "use_cpu": not ON_GPU}
    settings |= {"per_device_train_batch_size": BATCH, "num_train_epochs": 1, "report_to": []}
    precision = torch.bfloat16 if ON_GPU else torch.float32
    trl.DPOTrainer(
        transformers.AutoModelForCausalLM.from_pretrained(model, dtype=precision),
        args=trl.DPOConfig(str(folder), save_strategy="no", **settings),
        train_dataset=datasets.Dataset.from_list(chats),
        peft_config=peft.LoraConfig(r=RANK, lora_alpha=2 * RANK, target_modules="all-linear"),
        callbacks=[Timer()],
    ).train()
    return {"seconds a step": (ends[-1] - ends[0]) / (len(ends) - 1)}


def short(prompt, reply):
    return -len(reply)


def online(model, pairs, folder, lag):
    import assay

    objective = {"name": "online-dpo", "reward": short, "max_tokens": 32, "lag": lag}
    objective["updates"] = 3  # Which makes learning take about as long as writing.
    recipe = {"model": model, "data": rows_file(folder / "pairs.jsonl", pairs)}
    recipe |= {"objective": objective, "adapter": {"name": "lora", "layers": 4}}
    recipe |= {"batch_size": 4, "steps": 30, "checkpoint_every": 10**6}
    found = assay.train(recipe, out=folder / "out").findings[1]
    return {name: each for name, each in found.details.items() if name.startswith("seconds")}


RUNS = {
    "assay": (ours, 2),
    "TRL": (theirs, 2),
    "no lag, one core": (lambda *given: online(*given, lag=0), 1),
    "no lag, two cores": (lambda *given: online(*given, lag=0), 2),
    "lag 1, one core each": (lambda *given: online(*given, lag=1), 2),
}
PARTS = {"dpo": list(RUNS)[:2], "online": list(RUNS)[2:]}


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("pairs")
    parser.add_argument("parts", nargs="*", default=list(PARTS))
    parser.add_argument("--model", default="HuggingFaceTB/SmolLM2-135M-Instruct")
    parser.add_argument("--run", help=argparse.SUPPRESS)
    given = parser.parse_intermixed_args()
    if given.run:
        with tempfile.TemporaryDirectory() as folder:
            found = RUNS[given.run][0](given.model, read_pairs(given.pairs), Path(folder))
        peak = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss * 1024
        found["peak GB"] = (torch.cuda.max_memory_allocated() if ON_GPU else peak) / 1e9
        print(f"\n{given.run}:", "; ".join(f"{name} {each:.3g}" for name, each in found.items()))
        return
    for name in (name for part in given.parts for name in PARTS[part]):
        command = [sys.executable, "-m", __spec__.name, *sys.argv[1:], "--run", name]
        own = {"OMP_NUM_THREADS": str(RUNS[name][1]), "HF_HUB_DISABLE_TELEMETRY": "1"}
        done = subprocess.run(command, env=os.environ | own, capture_output=True, text=True)
        print(done.stderr if done.returncode else done.stdout.splitlines()[-1], flush=True)


if __name__ == "__main__":
    main()
