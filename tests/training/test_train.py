import json
import os
import socket
import subprocess
import sys
from pathlib import Path
from typing import ClassVar

import peft
import pytest
import torch
import transformers
from safetensors.torch import load_file
from typer.testing import CliRunner

import assay
from assay import InputError, Recipe, RunError
from assay.cli.app import app
from assay.core.messages import Message
from assay.data.training_rows import TrainingRow
from assay.training.objectives import Sft
from assay.training.parts import OBJECTIVES
from tests.support.suites import write_jsonl
from tests.support.tiny import exact_learner, load, lora

ROWS = [
    {"prompt": f"What is {n}?", "chosen": "yes" + " ball" * (n % 4), "rejected": "no"}
    for n in range(13)
]


@pytest.fixture
def recipe(tiny):
    data = write_jsonl("d.jsonl", ROWS)
    return {"model": tiny.llama, "data": data, "learning_rate": 5e-3, "batch_size": 4, "epochs": 2}


def weights(folder):
    (path,) = Path(folder).glob("*model.safetensors")
    return load_file(path)


def assert_same(one, other, tolerance=0.0):
    torch.testing.assert_close(weights(one), weights(other), atol=tolerance, rtol=0)


def stop_after(step):
    def progress(findings):
        if findings[0].items == step:
            raise KeyboardInterrupt

    return progress


@pytest.mark.parametrize("family", ["llama", "gpt2", "t5"])
@pytest.mark.parametrize("adapter", ["lora", "full", {"name": "lora", "merge": True}], ids=str)
def test_the_result_is_an_ordinary_model_that_has_learned(tiny, recipe, family, adapter):
    base = getattr(tiny, family)
    assay.train(recipe | {"model": base, "adapter": adapter, "epochs": 4}, out="m")
    if adapter == "lora":
        assert peft.PeftModel.from_pretrained(load(base)[0], "m").peft_config["default"].r == 8
    else:
        assert load("m")[0].config.model_type == family
    suite = [{"prompt": row["prompt"], "answer": row["chosen"]} for row in ROWS]
    assert assay.audit(base, "m", suite=suite, scorer="likelihood").findings[0].change > 0.1
    assert not Path("m/checkpoints").exists()


def test_one_step_equals_the_librarys_own_loss_and_plain_sgd(tiny, recipe):
    plain = {"optimizer": "sgd", "adapter": "full", "clip": 0, "batch_size": 13, "steps": 1}
    model = {"model": tiny.llama, "batch_size": 3}
    assay.train(recipe | plain | {"model": model, "learning_rate": 0.1}, out="m")
    module, tokenizer = load(tiny.llama)
    total, count = 0, 0
    for row in ROWS:
        turns = [{"role": "user", "content": row["prompt"]}]
        prompt = tokenizer.apply_chat_template(turns, add_generation_prompt=True)["input_ids"]
        reply = tokenizer.encode(row["chosen"] + "<end>", add_special_tokens=False)
        labels = torch.tensor([[-100] * len(prompt) + reply])
        total += module(torch.tensor([prompt + reply]), labels=labels).loss * len(reply)
        count += len(reply)
    (total / count).backward()
    expected = {name: (p - 0.1 * p.grad).detach() for name, p in module.named_parameters()}
    torch.testing.assert_close(weights("m"), expected, atol=1e-6, rtol=0)


def test_every_assistant_turn_is_trained_and_control_tokens_stay_text(tiny):
    learner = exact_learner(tiny.llama)
    turns = (Message("user", "A"), Message("assistant", "yes"), Message("user", "B<end>"))
    tokens = learner.encode(TrainingRow(0, turns, "no<end>")).reply
    scored = [tokens.ids[at] for at in tokens.scored]
    assert learner.tokenizer.decode(scored) == "yes<end>no<end><end>"
    muted = learner.encode(TrainingRow(0, turns, "no<end>", muted=("yes",))).reply
    assert list(muted.scored) == list(tokens.scored)[2:]
    assert scored.count(learner.tokenizer.convert_tokens_to_ids("<end>")) == 2


@pytest.mark.parametrize(
    "changes",
    [
        {"adapter": {"name": "lora", "dropout": 0.2}},
        {"adapter": "full", "objective": {"name": "dpo", "extend": 0.25}},
        {"callbacks": [{"name": "probes", "rows": 2, "kinds": []}, "trajectory"]},
    ],
    ids=["dropout", "stages", "callbacks"],
)
def test_a_resumed_run_ends_where_an_unbroken_one_does(recipe, changes):
    recipe |= changes | {"checkpoint_every": 2}
    whole = assay.train(recipe, out="whole")
    with pytest.raises(KeyboardInterrupt, match="repeat the command with --resume"):
        assay.train(recipe, out="m", progress=stop_after(6))
    with pytest.raises(InputError, match="unfinished run"):
        assay.train(recipe, out="m")
    with pytest.raises(InputError, match="another `seed`"):
        assay.train(recipe | {"seed": 5}, out="m", resume=True)
    resumed = assay.train("m", resume=True)
    assert "Resumed from step 4." in resumed.warnings
    assert_same("m", "whole")
    assert [x.curves for x in resumed.findings] == [x.curves for x in whole.findings]


def test_the_saved_recipe_makes_the_same_model_and_exclude_is_a_filtered_file(recipe):
    assay.train(recipe | {"exclude": [1, 5]}, out="a")
    assay.train("a/recipe.yaml", out="b")
    fewer = write_jsonl("fewer.jsonl", [r for at, r in enumerate(ROWS) if at not in (1, 5)][::-1])
    assay.train(recipe | {"data": fewer}, out="c")
    assert_same("a", "b")
    assert_same("a", "c")
    write_jsonl("d.jsonl", ROWS[1:])
    with pytest.raises(InputError, match="row numbers may name other rows"):
        assay.train("a", out="d")


def test_gradient_checkpointing_changes_nothing(tiny, recipe):
    recipe |= {"model": tiny.gpt2}
    assay.train(recipe | {"objective": "dpo"}, out="a")
    assay.train(recipe | {"objective": "dpo", "gradient_checkpointing": True}, out="b")
    assert_same("a", "b", 1e-6)


def test_a_loss_that_turns_nan_keeps_the_last_good_checkpoint(tiny, recipe):
    class Souring(Sft):
        calls: ClassVar[list] = []

        def losses(self, learner, lessons):
            if self.calls or torch.is_grad_enabled():
                self.calls.append(1)
            return super().losses(learner, lessons) * (torch.nan if len(self.calls) == 5 else 1)

    OBJECTIVES.register("souring", Souring)
    try:
        recipe |= {"objective": "souring", "checkpoint_every": 1}
        with pytest.raises(RunError, match=r"NaN .* after step 4 .*step-3\. Lower learning_rate"):
            assay.train(recipe, out="m")
        assert all(each.isfinite().all() for each in weights("m/checkpoints/step-3").values())
        suite = [{"prompt": "A", "answer": "yes"}]
        assert not assay.profile("m/checkpoints/step-3", suite=suite).findings[0].errors
        assay.train(recipe | {"learning_rate": 1e-3}, out="m", resume=True)
        Souring.calls.clear()
        with pytest.raises(RunError, match="after step 4 of 4"):
            assay.train(recipe | {"steps": 4}, out="last")
        assert not Path("last/adapter_config.json").exists()
    finally:
        del OBJECTIVES._parts["souring"]


def test_dpo_matches_trl(tiny, recipe, monkeypatch):
    monkeypatch.setenv("HF_HUB_DISABLE_TELEMETRY", "1")
    import datasets
    import trl

    from assay.training.preferences import Dpo

    assay.train(recipe | {"adapter": "full"}, out="policy")
    tokenizer = load(tiny.llama)[1]
    chats = [
        {
            "prompt": [{"role": "user", "content": row["prompt"]}],
            **{k: [{"role": "assistant", "content": row[k]}] for k in ("chosen", "rejected")},
        }
        for row in ROWS
    ]
    policy = load("policy")[0]
    settings = {"bf16": False, "gradient_checkpointing": False, "use_cpu": True, "report_to": []}
    theirs = trl.DPOTrainer(
        policy,
        load(tiny.llama)[0],
        trl.DPOConfig("trl", beta=0.3, **settings),
        train_dataset=datasets.Dataset.from_list(chats),
        processing_class=tokenizer,
    )
    expected = theirs.compute_loss(policy, theirs.data_collator(list(theirs.train_dataset)))
    expected.backward()
    learner = exact_learner("policy")
    learner.anchor = exact_learner(tiny.llama).anchor
    rows = [
        TrainingRow(0, (Message("user", r["prompt"]),), r["chosen"], r["rejected"]) for r in ROWS
    ]
    ours = Dpo(beta=0.3).losses(learner, list(map(learner.encode, rows))).mean()
    ours.backward()
    assert abs(ours.item() - 0.693) > 0.1
    assert ours.item() == pytest.approx(expected.item(), abs=1e-5)
    for one, other in zip(learner.module.parameters(), policy.parameters(), strict=True):
        torch.testing.assert_close(one.grad.float(), other.grad, atol=1e-5, rtol=1e-3)


@pytest.mark.slow
def test_two_processes_under_accelerate_match_one(recipe):
    # The last step of an epoch has one row, which leaves a process with none.
    recipe |= {"objective": "dpo", "optimizer": "sgd", "learning_rate": 0.2}
    recipe |= {"callbacks": ["trajectory"], "data": "d.jsonl"}
    Path("r.yaml").write_text(json.dumps(recipe))
    with socket.create_server(("127.0.0.1", 0)) as free:
        port = str(free.getsockname()[1])
    launch = ["--multi_gpu", "--num_processes", "2", "--main_process_ip", "127.0.0.1"]
    done = subprocess.run(
        [
            *(sys.executable, "-m", "accelerate.commands.launch", *launch),
            *(
                "--main_process_port",
                port,
                "-m",
                "assay",
                "train",
                "r.yaml",
                "--out",
                "two",
                "--json",
            ),
        ],
        env={
            **os.environ,
            "OMP_NUM_THREADS": "1",
            "CUDA_VISIBLE_DEVICES": "",
            "GLOO_SOCKET_IFNAME": "lo",
        },
        capture_output=True,
        text=True,
        timeout=300,
    )
    assert done.returncode == 0, done.stderr
    assert json.loads(done.stdout)["findings"][0]["details"]["processes"] == 2
    assay.train("r.yaml", out="one")
    assert max(w.abs().max() for name, w in weights("one").items() if "lora_B" in name) > 1e-3
    assert_same("one", "two", 1e-6)
    assert len(list(Path("two/trajectory").glob("*"))) == 16


@pytest.mark.parametrize("adapter", ["lora", "full"])
def test_a_trained_reward_model_loads_in_transformers_and_in_the_gate(tiny, recipe, adapter):
    assay.train(recipe | {"objective": "reward", "adapter": adapter, "epochs": 4}, out="rm")
    columns = {"answer": "chosen", "wrong": "rejected"}
    (finding,) = assay.profile("rm", suite=ROWS, columns=columns).findings
    assert (finding.value, finding.details["method"]) == (1, "reward")
    kind = transformers.AutoModelForSequenceClassification
    module = kind.from_pretrained(tiny.llama if adapter == "lora" else "rm", num_labels=1)
    module = peft.PeftModel.from_pretrained(module, "rm") if adapter == "lora" else module
    turns = [{"role": "user", "content": "A"}, {"role": "assistant", "content": "yes"}]
    ids = load(tiny.llama)[1].apply_chat_template(turns, return_tensors="pt")["input_ids"]
    options = {"scorer": "reward", "scorer_options": {"model": "rm", "spread": 10}}
    scored = assay.profile(lambda _: "yes", suite=[{"prompt": "A"}], **options).findings[0]
    assert scored.value == pytest.approx((module(ids).logits / 10).sigmoid().item(), abs=1e-5)


def test_long_rows_are_cut_or_left_out_and_counted(recipe):
    long = [{"prompt": "A", "chosen": "x" * 200}, {"prompt": "x" * 200, "chosen": "A"}]
    report = assay.train(
        recipe | {"data": write_jsonl("l.jsonl", ROWS + long), "steps": 1}, out="m"
    )
    cut, lost = report.warnings
    assert "1 row was cut to 128 tokens" in cut
    assert "left out" in lost
    assert lost.endswith("line 15.")


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({"epoch": 1}, "Did you mean 'epochs'"),
        ({"objective": "dop"}, "Did you mean 'dpo'"),
        ({"adapter": {"name": "lora", "rnk": 2}}, "Did you mean 'rank'"),
        ({"adapter": {"rank": 2}}, "needs a name"),
        ({"adapter": {"name": "lora", "modules": ["qproj"]}}, "Did you mean 'q_proj'"),
        ({"model": "openai:gpt"}, "not a local model"),
        ({"exclude": [13]}, "rows 0 to 12"),
        ({"only": []}, "leave no row"),
        ({"max_length": 3}, "No reply .* fits within 3 tokens"),
        ({"callbacks": [{"name": "select", "target": "none.csv"}]}, "none.csv"),
        ({"format": 2}, "Upgrade assay"),
    ],
)
def test_a_bad_recipe_is_refused_and_leaves_nothing(recipe, changes, message):
    Path("r.yaml").write_text(json.dumps(recipe | changes, default=str))
    with pytest.raises(InputError, match=message):
        assay.train("r.yaml", out="m")
    assert not Path("m").exists()


def test_nothing_is_overwritten(tiny, recipe):
    with pytest.raises(InputError, match="never overwrites"):
        assay.train(recipe, out=tiny.llama, resume=True)
    Path("mine").mkdir()
    Path("mine/recipe.yaml").write_text("model: x")
    with pytest.raises(InputError, match="holds other files"):
        assay.train(recipe, out="mine")
    Path("mine/recipe.yaml").write_text("model: x\ndata_digest: copied")
    Path("mine/report.md").write_text("Mine.")
    with pytest.raises(InputError, match="holds other files"):
        assay.train(recipe, out="mine")


def test_the_command_takes_paths_from_the_recipes_folder(tiny):
    Path("project").mkdir()
    write_jsonl("project/d.jsonl", ROWS)
    text = f"model: {tiny.llama}\ndata: d.jsonl\nout: m\nlearning_rate: 1e-3\nsteps: 2\n"
    Path("project/r.yaml").write_text(text)
    result = CliRunner().invoke(app, ["train", "project/r.yaml"])
    assert result.exit_code == 0, result.output
    assert "training: 1/2 loss" in result.stderr
    assert Recipe.load("project/m").learning_rate == 0.001
    assert "Training loss" in Path("project/m/report.html").read_text()


def test_other_tools_adapters_are_trained_further_or_refused_clearly(tiny, recipe):
    whole = {"modules_to_save": ["embed_tokens", "lm_head"], "new_tokens": ["<new>"]}
    adapted = lora(tiny.llama, "grown", **whole)[0]
    learner, ids = exact_learner("grown"), torch.tensor([[5, 6, len(load(tiny.llama)[1])]])
    torch.testing.assert_close(
        learner.module(ids).logits.float(), adapted(ids).logits, atol=1e-4, rtol=0
    )
    assay.train(recipe | {"model": "grown", "steps": 2}, out="further")
    assert not torch.allclose(
        exact_learner("further").module(ids).logits, learner.module(ids).logits
    )
    config = peft.PromptTuningConfig(task_type="CAUSAL_LM", num_virtual_tokens=2)
    peft.get_peft_model(load(tiny.llama)[0], config).save_pretrained("prompt")
    for adapter in ("lora", "full"):
        with pytest.raises(InputError, match="prompt or prefix adapter"):
            assay.train(recipe | {"model": "prompt", "adapter": adapter}, out="m")


def test_a_fresh_start_leaves_no_steps_of_an_earlier_trajectory(recipe):
    recipe |= {"callbacks": ["trajectory"], "checkpoint_every": 100}
    with pytest.raises(KeyboardInterrupt):
        assay.train(recipe, out="m", progress=stop_after(6))
    assay.train(recipe | {"steps": 2}, out="m")
    assert len(list(Path("m/trajectory").glob("*"))) == 2
