import json
from pathlib import Path
from random import Random

import pytest
import torch
import transformers
import yaml
from safetensors.torch import load_file
from typer.testing import CliRunner

import assay
from assay.cli.app import app
from assay.core.errors import InputError
from assay.core.report import Report
from assay.models.requests import Embed
from assay.training.contrastive import recipe as schema
from assay.training.contrastive.steps import PrivateSteps
from assay.training.kinds import KINDS, RecipeKind
from assay.training.recipe import saved_recipe
from tests.support.tiny import answers, opened


@pytest.fixture(scope="module")
def encoder(tiny):
    sizes = {"hidden_size": 16, "intermediate_size": 16, "num_attention_heads": 2}
    bert = (transformers.AutoModel, transformers.BertConfig)
    return tiny._build("pair-encoder", *bert, None, num_hidden_layers=2, **sizes)


def write_pairs(name, numbers):
    rows = [{"question": f"What is {n} plus 1?", "answer": f"It is {n + 1}"} for n in numbers]
    Path(name).write_text("\n".join(map(json.dumps, rows)))


@pytest.fixture
def recipe(encoder):
    write_pairs("pairs.jsonl", range(4))
    write_pairs("public.jsonl", range(50, 54))
    sources = {"kind": "private-contrastive", "model": encoder, "data": "pairs.jsonl"}
    return sources | {"out": "tuned", "rate": 1, "steps": 2, "epsilon": 2, "delta": 1e-5}


def vectors(folder, *texts):
    return torch.tensor([x.vector for x in answers(opened(folder)[0], list(map(Embed, texts)))])


def test_the_result_is_the_encoder_with_its_head_and_opens_by_its_path(recipe):
    Path("r.yaml").write_text(yaml.safe_dump(recipe | {"dimensions": 4}))
    result = CliRunner().invoke(app, ["train", "r.yaml", "--json"])
    assert result.exit_code == 0, result.output
    (spent,) = json.loads(result.stdout)["findings"]
    noise = yaml.safe_load(Path("tuned/recipe.yaml").read_text())["noise"]
    budget = assay.privacy_budget(steps=2, rate=1, noise=noise, delta=1e-5)
    assert 1.99 < spent["value"] == budget.findings[0].value <= 2
    head = load_file("tuned/2_Dense/model.safetensors")["linear.weight"]
    torch.testing.assert_close(vectors("tuned", "hi"), vectors(recipe["model"], "hi") @ head.T)
    assay.train("tuned", out="again")
    assert len({model.fingerprint() for model in opened("tuned", "again")}) == 2
    assert saved_recipe("tuned") is None


@pytest.mark.parametrize(
    "changes",
    [
        {"learning_rate": 0.1},
        pytest.param(
            {"adapter": {"name": "lora", "rank": 2, "layers": 1}, "learning_rate": 0.3},
            marks=pytest.mark.slow,
        ),
        {"adapter": "full", "clipping": "batch", "temperature": 0.1, "learning_rate": 0.01},
    ],
)
def test_the_saved_model_is_the_one_that_was_measured(recipe, changes):
    report = assay.train(recipe | changes | {"public_pairs": "public.jsonl"})
    loss = report.findings[-1]
    for folder, reported in ((recipe["model"], loss.baseline), ("tuned", loss.candidate)):
        first = vectors(folder, *(f"What is {n} plus 1?" for n in range(50, 54)))
        second = vectors(folder, *(f"It is {n + 1}" for n in range(50, 54)))
        logits = torch.cosine_similarity(first[:, None], second[None], dim=2)
        logits /= changes.get("temperature", 1)
        expected = torch.nn.functional.cross_entropy(logits, torch.arange(4))
        assert reported == pytest.approx(expected.item(), abs=1e-5)
    assert not torch.allclose(vectors("tuned", "hi"), vectors(recipe["model"], "hi"), atol=1e-3)


def test_only_the_noisy_gradients_reach_the_folder(recipe, monkeypatch):
    monkeypatch.setattr(PrivateSteps, "gradient", lambda *_: torch.zeros(16 * 16))
    monkeypatch.setattr(PrivateSteps, "take", lambda *_: None)
    monkeypatch.setattr(schema, "SystemRandom", lambda: Random(0))
    written = []
    for numbers in (range(4), range(7, 20)):
        write_pairs("pairs.jsonl", numbers)
        assay.train(recipe)
        files = [path for path in Path("tuned").rglob("*") if path.is_file()]
        written.append({path: path.read_bytes() for path in files})
        Path("tuned").rename(f"from-{len(numbers)}")
    assert written[0] == written[1]
    assert not Path("cache").exists()


def test_a_stopped_run_takes_only_its_remaining_steps(recipe):
    def stop(findings):
        if findings[0].name == "steps":
            raise KeyboardInterrupt

    recipe |= {"steps": 3}
    with pytest.raises(KeyboardInterrupt):
        assay.train(recipe, progress=stop)
    with pytest.raises(InputError, match="unfinished"):
        assay.train(recipe)
    with pytest.raises(InputError, match="another `epsilon`"):
        assay.train(recipe | {"epsilon": 9}, resume=True)
    seen = []
    assay.train(recipe, resume=True, progress=seen.extend)
    assert [each.items for each in seen if each.name == "steps"] == [2, 3]
    assert not Path("tuned/checkpoints").exists()


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({"kind": "private-contrastve"}, "Did you mean 'private-contrastive'"),
        ({"epochs": 3}, "unknown setting 'epochs'"),
        ({"epsilon": None}, "epsilon"),
        ({"adapter": {"name": "salora", "safety": "s.jsonl"}}, "for language models"),
        ({"delta": 2}, "delta"),
        ({"public_pairs": "pairs.jsonl"}, "also among the private"),
        ({"columns": {"anchor": "answer"}}, "needs the columns"),
        ({"dimensions": 99}, "at most the encoder's 16"),
        ({"model": "openai:embedder"}, "not a local embedding model"),
    ],
)
def test_bad_input_writes_nothing(recipe, changes, message):
    with pytest.raises(InputError, match=message):
        assay.train(recipe | changes)
    assert not Path("tuned").exists()


def test_a_kind_of_recipe_can_be_added_and_is_not_taken_for_another(monkeypatch):
    class Counting(RecipeKind):
        """Counts."""

        up_to: int

        def run(self, folder, *, resume, progress):
            return Report(summary=f"{self.up_to} in {folder.name}", findings=[])

    monkeypatch.setitem(KINDS._parts, "counting", Counting)
    recipe = {"kind": "counting", "up_to": 3, "out": "there"}
    assert assay.train(recipe).summary == "3 in there"
    with pytest.raises(InputError, match="of the kind counting, and this needs a fine-tune"):
        assay.Recipe.load(recipe)
