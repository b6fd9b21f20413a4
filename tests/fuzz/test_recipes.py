"""Whatever a recipe's file holds, loading it and building its parts works or is refused.

No model is opened. For a longer search: `python tests/fuzz/test_recipes.py SEED COUNT`.
"""

import multiprocessing
import os
import resource
import signal
import sys
import tempfile
import traceback
from copy import deepcopy
from pathlib import Path
from random import Random

import psutil
import pytest
import torch
import yaml

from assay.core.errors import InputError
from assay.training.kinds import KINDS, RecipeKind
from assay.training.parts import ADAPTERS, CALLBACKS, OBJECTIVES, OPTIMIZERS, REGULARISERS
from assay.training.recipe import Part

SECONDS, BYTES = 10, 2**30
REGISTRIES = {
    "objective": OBJECTIVES,
    "adapter": ADAPTERS,
    "optimizer": OPTIMIZERS,
    "callbacks": CALLBACKS,
    "by": REGULARISERS,
}
FIELDS = {
    name: list(registry.get(name).model_fields)
    for registry in (KINDS, *REGISTRIES.values())
    for name in registry.names()
}
PLAIN = b"model: m\ndata: d\n"
EXAMPLES = sorted((Path(__file__).parents[2] / "examples").glob("*/*.yaml"))
SEEDS = [
    *(path.read_bytes() for path in EXAMPLES if path.name != "assay.yaml"),
    b"kind: poisoned-graph\ndata: d\nnetwork: n.py:make\n",
    PLAIN + b"kind: private-contrastive\nrate: 0.1\nsteps: 5\ndelta: 1.0e-6\nepsilon: 3\n",
    PLAIN
    + b"objective: {name: npo}\nretain: {data: r, by: {name: kl}}\noptimizer: {name: adamw}\n",
    PLAIN + b"objective: {name: ppo, scorer: judge, scorer_options: {model: j}}\n",
    PLAIN + b"audit: [{suite: s, scorer: judge, scorer_options: {model: j}}]\n",
    PLAIN + b"callbacks: [{name: select, target: t}, {name: auditor, never_trained: n}]\n",
]
VALUES = [
    *(None, True, 0, -1, 3, 0.5, 2**64, -(10**400), 1e308, float("nan"), float("inf")),
    *("", " ", ".", "\0", "\ud800", "~no-such-user/x", "x" * 5000, "loop", "hf:", "²", "[a"),
    *("python:", "python:loop/x.py:f", "gated:~no-such-user", "builtin:", "builtin:x", b"\xff"),
    *([], [[]], [None], [2, 2], ["a"], {}, {1: 2}, {None: 1}, {"a"}, {"name": 1}, {"a": b"\xff"}),
    *({"model": "m"}, {"suite": "s"}, {"checks": None}, {"metrics": {"a": {}}}, {"data": "d"}),
]
SPLICES = [
    *(b"\0", b"\xff", b"\xef\xbb\xbf", b"\n", b"\t", b": ", b"- ", b"? ", b"---\n", b"~", b"'"),
    *(b"&a ", b"*a ", b"<<: ", b"[", b"{", b"[" * 300, b"9" * 5000, b"0x" + b"f" * 5000, b"1:1:1"),
    *(b"!!binary ", b"!!set ", b"!!omap ", b"!!pairs ", b"!!null ", b"!!seq "),
    *(b"!!bool ", b"!!int ", b"!!float ", b"!!map ", b"!!timestamp "),
]
ONCE_FAULTY = [
    b"kind: !!float",
    b"optimizer: !!bool {name: adamw}",
    b"model: ~no-such-user/x\ndata: d",
    b"model: python:loop/x.py:f\ndata: d",
    b"model: " + b"x" * 5000 + b"\ndata: d",
    b"kind: 0x" + b"f" * 5000,
    *(
        PLAIN + line
        for line in (
            b"out: ~no-such-user/x",
            b"audit: loop",
            b'audit: "\\0"',
            b"audit: {all_items: 0x" + b"f" * 5000 + b"}",
            b"callbacks: {name: auditor, never_trained: ~no-such-user/x}",
            b"objective: {name: ppo, scorer: judge, scorer_options: {a: !!binary /w==}}",
            b"audit: {system: m, stop: " + b"[" * 40 + b"]" * 40 + b"}",
            b"optimizer: {name: adamw, betas: [2, 2]}",
            b"seed: 18446744073709551616",
        )
    ),
]


def by_bytes(content, rng):
    for _ in range(rng.randint(1, 2)):
        values = [at + 2 for at in range(len(content)) if content[at : at + 2] == b": "]
        at = rng.choice(values) if values and rng.random() < 0.6 else rng.randrange(len(content))
        end = rng.choice([at, at + 1, max(content.find(b"\n", at), at)])
        new = rng.choice([rng.choice(SPLICES), rng.choice(SPLICES), rng.randbytes(1)])
        content = content[:at] + new + content[end:]
    return content


def by_structure(content, rng):
    recipe = yaml.safe_load(content)
    for _ in range(rng.randint(1, 2)):
        nodes = [recipe]
        for node in nodes:
            inner = node.values() if isinstance(node, dict) else node
            nodes += [each for each in inner if isinstance(each, dict | list)]
        node, value = rng.choice(nodes), deepcopy(rng.choice(VALUES))
        if isinstance(node, list):
            node.insert(0, value)
            continue
        known = FIELDS.get(str(node.get("name", node.get("kind", "fine-tune"))), [])
        key = rng.choice([*node, *known, "scorer_options", 1])
        if key in REGISTRIES and rng.random() < 0.7:
            name = rng.choice(REGISTRIES[key].names())
            value = {"name": name, rng.choice(FIELDS[name] or ["name"]): value}
        elif key == "kind":
            value = rng.choice([value, *KINDS.names()])
        node[key] = value
    return yaml.safe_dump(recipe, sort_keys=False).encode()


def mutants(seed, count):
    rng = Random(seed)
    return [rng.choice([by_bytes, by_structure])(rng.choice(SEEDS), rng) for _ in range(count)]


def load(content, folder):
    """As far as training goes without a model."""
    (folder / "given.yaml").write_bytes(content)
    recipe = RecipeKind.load(folder / "given.yaml")
    settings = dict(recipe) | dict(getattr(recipe, "retain", None) or {})
    for name, registry in REGISTRIES.items():
        for part in settings.get(name, []) if name == "callbacks" else [settings.get(name)]:
            built = part.build(registry) if isinstance(part, Part) else None
            if built and name == "optimizer":
                built.build(torch.nn.Linear(1, 1), 0.1)
    if recipe.kind != "prune":
        torch.Generator().manual_seed(recipe.seed)
    recipe.save(folder)
    try:
        RecipeKind.load(folder)
    except InputError as error:
        raise AssertionError("A saved recipe must load, or its run cannot be resumed.") from error


def _search(contents, folder, pipe):
    def out_of_time(*_):
        raise SystemExit("Out of time.")

    os.chdir(folder)
    Path("loop").symlink_to("loop")
    limit = psutil.Process().memory_info().vms + BYTES
    resource.setrlimit(resource.RLIMIT_AS, (limit, limit))
    signal.signal(signal.SIGPROF, out_of_time)
    outcomes = []
    for content in contents:
        signal.setitimer(signal.ITIMER_PROF, SECONDS)
        try:
            load(content, folder)
            outcomes.append("loaded")
        except InputError:
            outcomes.append("refused")
        except BaseException:
            outcomes.append(traceback.format_exc())
    pipe.send(outcomes)


def capped(contents, folder):
    """Each one's outcome, from a process with caps on its processor time and memory."""
    context = multiprocessing.get_context("fork")
    ours, theirs = context.Pipe(duplex=False)
    process = context.Process(target=_search, args=(contents, folder, theirs))
    process.start()
    theirs.close()
    outcomes = ours.recv()
    process.join()
    return outcomes


def faults(contents, outcomes):
    return {x: y for x, y in zip(contents, outcomes, strict=True) if y not in ("loaded", "refused")}


pytestmark = pytest.mark.skipif(sys.platform != "linux", reason="The caps need Linux.")


def test_mutated_recipes_load_or_are_refused(tmp_path):
    contents = [*SEEDS, *mutants(0, 60)]
    outcomes = capped(contents, tmp_path)
    assert not faults(contents, outcomes)
    assert set(outcomes[: len(SEEDS)]) == {"loaded"}


def test_recipes_that_once_crashed_do_not(tmp_path):
    assert not faults(ONCE_FAULTY, capped(ONCE_FAULTY, tmp_path))


if __name__ == "__main__":
    tried = mutants(int(sys.argv[1]), int(sys.argv[2]))
    with tempfile.TemporaryDirectory() as scratch:
        found = capped(tried, Path(scratch))
    for content, fault in faults(tried, found).items():
        print(content, fault, sep="\n")
    print(f"{found.count('loaded')} loaded and {found.count('refused')} refused, of {len(tried)}.")
