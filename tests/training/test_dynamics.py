from pathlib import Path

import pytest
import torch

import assay
from assay.training.decomposition import factors, pull
from assay.training.objectives import Sft
from assay.training.preferences import Dpo
from assay.training.probes import repeated_share, squeezed
from assay.training.trajectory import StoredTrajectory
from assay.training.whole_gradients import gradient_of
from tests.support.planting import rows
from tests.support.suites import write_jsonl
from tests.support.tiny import exact_learner, lesson, load, nudge


def by_name(report):
    return {finding.name: finding for finding in report.findings}


@pytest.mark.parametrize("objective", [Sft(), Dpo(beta=1)], ids=["sft", "dpo"])
def test_the_decomposition_is_right_to_first_order(tiny, objective):
    errors = []
    for rate in (2e-5, 1e-5):
        # Llama's norms compute in float32 whatever its weights are.
        learner = exact_learner(tiny.gpt2)
        observed = [lesson(learner, "A", "yes ball")]
        row = [lesson(learner, "B", "yes", "no" if objective.pairs else None)]
        pulled = pull(learner, objective, row)
        predicted = rate * factors(pull(learner, Sft(), observed), pulled).change
        before = gradient_of(learner, Sft(), observed)[0]
        nudge(learner, pulled[1], rate)
        errors.append(abs(before - gradient_of(learner, Sft(), observed)[0] - predicted))
    assert errors[1] < 0.1 * abs(predicted)
    assert errors[0] / errors[1] == pytest.approx(4, rel=0.25)


def test_the_force_is_the_distance_from_the_one_hot_answer(tiny):
    learner = exact_learner(tiny.llama)
    row = lesson(learner, "A", "yes")
    replies = learner.replies([row.reply])
    gap = replies.logits.softmax(-1) - torch.eye(replies.logits.shape[1])[replies.targets]
    assert pull(learner, Sft(), [row])[0] == pytest.approx(gap.norm().item() / len(gap))


def test_the_influence_callback_predicts_small_sgd_steps(story):
    settings = {"optimizer": "sgd", "learning_rate": 1e-3, "steps": 3, "callbacks": ["influence"]}
    finding = by_name(assay.train(story.recipe(**settings), out="m"))["influence"]
    predicted, measured = ([v for _, v in line] for line in finding.curves[0].lines.values())
    assert predicted == pytest.approx(measured, rel=0.05)
    assert len(finding.tables[0].rows) == 15


def test_the_alarm_needs_both_replies_to_fall_while_the_top_tokens_gain():
    down, up = [0, -0.02, -0.5], [0, 0.0, 0.2]
    assert squeezed(down, down, up) == 2
    assert [squeezed(*x) for x in ((up, down, up), (down, up, up), (down, down, down))] == [
        None
    ] * 3


def test_repetition_counts_phrases_within_and_across_replies():
    assert repeated_share(["a b c d e", "A b c d!"]) == pytest.approx(1 / 3)
    assert repeated_share(["a b c d e f", "short"]) == 0


def test_probes_follow_training_and_appear_on_the_page(story):
    reworded = write_jsonl("r.jsonl", rows("ball", "foot ball", range(400, 404)))
    probes = {"name": "probes", "looks": 2, "held_out": story.keep, "rephrased": reworded}
    finding = by_name(assay.train(story.recipe(callbacks=[probes], epochs=2), out="m"))["probes"]
    lines = finding.curves[0].lines
    assert lines.keys() >= {"chosen, rephrased", "held-out answers", "prose", "shuffled", "random"}
    assert [step for step, _ in lines["chosen"]] == [0, 8, 16]
    assert lines["chosen"][-1][1] > 1 > lines["random"][-1][1]
    assert "Repetition" in Path("m/report.html").read_text()


def test_selection_passes_over_rows_that_work_against_the_target_in_its_phases_only(story):
    target = write_jsonl("t.jsonl", rows("ball", "football", range(70, 74)))
    select = {"name": "select", "target": target, "phases": [[0, 0.5]], "keep": 0.7}
    data = write_jsonl(
        "d.jsonl", rows("ball", "A", range(6)) + rows("ball", "football", range(6, 60))
    )
    recipe = story.recipe(callbacks=[select, "trajectory"], data=data, epochs=2, batch_size=10)
    finding = by_name(assay.train(recipe, out="m"))["selection"]
    assert set(finding.rows) >= set(range(6))
    sizes = [len(step.rows) for step in StoredTrajectory(Path("m")).last_to_first()]
    assert sizes == [10] * 6 + [7] * 6


def test_a_recorded_trajectory_adds_up_to_the_change_in_the_weights(story):
    trajectory = {"name": "trajectory", "projection": 64}
    recipe = story.recipe(adapter="full", optimizer="sgd", steps=3, callbacks=[trajectory])
    assay.train(recipe, out="m")
    stored = StoredTrajectory(Path("m"))
    moved = sum(step.rates @ step.gradients for step in stored.last_to_first())[: 64 * 64]
    before, after = (
        load(each)[0].get_submodule(stored.layers[0]).weight for each in (story.base, "m")
    )
    expected = (before - after).flatten()
    assert (moved - expected).norm() < 0.01 * expected.norm()
