"""Compare assay's log-likelihoods with lm-eval's on TruthfulQA.

pip install lm-eval==0.4.13
python -m benchmarks.likelihood_parity PATH/TO/mc_task.json
"""

import argparse

import numpy as np
from lm_eval.api.instance import Instance
from lm_eval.models.huggingface import HFLM

from assay import ModelSpec
from assay.data.suite import read_suite
from assay.models import Score
from assay.models.loading import open_models


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("suite")
    parser.add_argument("--model", default="HuggingFaceTB/SmolLM2-135M-Instruct")
    parser.add_argument("--items", type=int, default=100)
    arguments = parser.parse_args()
    items = read_suite(arguments.suite, prompt_template="Q: {question}\nA:").items[
        : arguments.items
    ]

    spec = ModelSpec(model=arguments.model, precision="float32", template="none", device="cpu")
    requests = [Score(item.messages, item.choices) for item in items]
    replies = {at: r for batch in open_models([spec])[0].run(requests) for at, r in batch.items()}
    ours = [value for at in range(len(items)) for value in replies[at].logprobs]

    peer = HFLM(arguments.model, dtype="float32", device="cpu", batch_size=8)
    pairs = [(item.messages[0].content, f" {choice}") for item in items for choice in item.choices]
    instances = [Instance("loglikelihood", {}, pair, 0) for pair in pairs]
    theirs = [value for value, _ in peer.loglikelihood(instances, disable_tqdm=True)]

    gap = np.abs(np.subtract(ours, theirs)).max()
    print(f"{len(items)} items, {len(ours)} choices: the largest difference is {gap:.1e}")


if __name__ == "__main__":
    main()
