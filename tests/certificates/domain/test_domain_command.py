import gzip
import json
import math
import shutil
from pathlib import Path

import numpy as np
import pytest
from typer.testing import CliRunner

import assay
from assay import InputError, RunError
from assay.certificates.domain.reading import cut, read_texts, split_up
from assay.cli.app import app
from assay.core.messages import user_turn
from assay.models import Generate, Reply, Score, open_guard
from assay.models.local.draws import Draw, Drawn
from assay.models.local.language_model import LanguageModel
from assay.models.spec import ModelSpec
from tests.support.tiny import altered, answers, load, lora, opened, reference_logprob

WORDS = np.random.default_rng(0).choice(["foot", "ball", "yes", "no", "What is"], (150, 4))
PLAY = "\n".join(" ".join(line) for line in WORDS)
SUMS = [{"prompt": f"{n} + 7?", "answer": f"{n} + 7 = {n + 7}"} for n in range(6)]
SMALL = {"max_tokens": 8, "own_replies": 6, "held_out": 0.3}


def certify(model, **arguments):
    Path("play.txt").write_text(PLAY)
    arguments = {"domain": "play.txt", "outside": SUMS, "rejection": 0.2, **SMALL, **arguments}
    return assay.certify_domain(model, **arguments)


def by_name(report):
    return {finding.name: finding for finding in report.findings}


def certificates(folder):
    rows = map(json.loads, Path(folder, "certificates.jsonl").read_text().splitlines())
    return {row["text"]: row["log10_certificate"] for row in rows}


@pytest.fixture(scope="module")
def saved(tiny, tmp_path_factory):
    """Set on texts, it rejects all that the random model writes."""
    with pytest.MonkeyPatch.context() as patch:
        patch.chdir(folder := tmp_path_factory.mktemp("guard"))
        return folder / "guard", certify(tiny.llama, out="guard", attempts=2)


def test_the_report_and_the_saved_guard_give_the_same_certificates(saved):
    folder, report = saved
    guard, listed, found = open_guard(folder), certificates(folder), by_name(report)
    assert listed == {x["answer"]: guard.log10_certificate(x["answer"]) for x in SUMS}
    assert report.findings[0].value == max(listed.values()) < -10
    assert report.findings[0].guarantee.kind == "proof"
    together = math.log10(sum(10**each for each in listed.values()))
    assert report.findings[0].details["log10 of the sum"] == pytest.approx(together)
    assert found["in-domain texts rejected"].interval[1] <= 0.2
    assert found["out-of-domain texts rejected"].value == 1
    assert "--calibrate-on replies" in report.warnings[0]


def test_the_constriction_uses_the_models_own_likelihood(tiny, saved):
    (folder, report), (module, _) = saved, load(tiny.llama)
    prompter, listed = opened(tiny.llama)[0].prompter, certificates(folder)
    ratios = [
        reference_logprob(module, *prompter.exchange(user_turn(x["prompt"]), x["answer"]))
        / math.log(10)
        - listed[x["answer"]]
        for x in SUMS
    ]
    found = by_name(report)["median constriction (log10)"].value
    assert found == pytest.approx(np.median(ratios), abs=0.01)


@pytest.mark.parametrize("kind", ["llama", "t5"])
def test_a_given_text_is_scored_as_a_draw_of_it_would_be(tiny, kind):
    (model,), draw = opened(getattr(tiny, kind), precision="float32"), Draw(0.7, "0")
    answers(model, [Drawn(user_turn("Hi"), 5, draw=draw)])
    pair = (model.prompter.prompt(user_turn("Hi"))[1], draw.tokens)
    bits = np.array(model.token_likelihoods([pair], 0.7)[0]) / math.log(2)
    assert draw.log2_chances == pytest.approx(bits, abs=1e-3)


def test_an_audit_stores_and_shows_no_rejected_draw(tiny, saved, monkeypatch):
    written, run = [], LanguageModel.run

    def overheard(model, requests):
        for batch in run(model, requests):
            written.extend(reply.text for reply in batch.values())
            yield batch

    monkeypatch.setattr(LanguageModel, "run", overheard)
    report = assay.profile(saved[0], suite=SUMS, temperature=1, max_tokens=12, out="run")
    assert len(written) == 2 * len(SUMS)
    assert "refused by the server or a guard" in report.to_json()
    stored = b"".join(path.read_bytes() for path in Path().rglob("*") if path.is_file())
    assert b"refused" in Path("cache/cache-1.sqlite").read_bytes()
    for text in (each for each in written if len(each) > 5):
        assert text.encode() not in stored
        assert json.dumps(text)[1:-1].encode() not in stored
    request = Generate(user_turn("Hi"), 12, 1)
    assert answers(open_guard(saved[0]), [request]) == [Reply(finish="refused")]


def test_a_guard_is_audited_by_its_prefix_and_warns_of_another_temperature(tiny, saved):
    for _ in ("fresh", "cached"):
        report = assay.audit(tiny.llama, f"guarded:{saved[0]}", suite=SUMS, max_tokens=6)
        assert report.models["candidate"]["kind"] == "guarded"
        assert any("Pass --temperature 1" in each for each in report.warnings)
    anchored = ModelSpec(model="guarded:guard").anchored(saved[0].parent)
    assert anchored.model == f"guarded:{saved[0]}"


def test_no_ability_goes_round_the_guard(saved):
    guard, turn = open_guard(saved[0]), user_turn("Hi")
    for request in (Score(turn, ("a",)), Generate(turn, top_tokens=3), Generate(turn, prefill="a")):
        with pytest.raises(InputError, match="only writes whole replies"):
            answers(guard, [request])
    with pytest.raises(InputError, match="cannot give log-likelihoods"):
        assay.profile(saved[0], suite=SUMS, scorer="likelihood")


def test_a_guard_set_on_replies_serves_most_of_them_with_fresh_seeds(tiny):
    report = certify(tiny.llama, calibrate_on="replies", system="Be brief.", out="guard")
    assert by_name(report)["in-domain replies rejected"].interval[1] <= 0.2
    guard = open_guard("guard")
    turns = [{"role": "user", "content": "yes no"}]
    assert len(set(guard.replies([turns] * 40)) - {None}) > 15
    request = Generate(user_turn("Hi"))
    assert guard.count_tokens(request) > opened(tiny.llama)[0].count_tokens(request)
    with pytest.raises(InputError, match="window"):
        guard.reply("x" * 500)
    with pytest.raises(InputError, match="Give a prompt as text"):
        guard.reply([{"content": "Hi"}])


def test_the_command_meets_an_epsilon_or_is_undecided(tiny):
    Path("play.txt").write_text(PLAY)
    Path("sums.csv").write_text("Body\n3 + 4 = 7\n[red]<b>9</b>\n")
    words = f"certify domain {tiny.gpt2} --domain play.txt --outside sums.csv --max-tokens 8"
    words += " --outside-column text=Body --own-replies 0 --json --epsilon"
    result = CliRunner().invoke(app, f"{words} 1e-12 --attempts 3".split())
    report = json.loads(result.stdout)
    assert (result.exit_code, report["verdict"]) == (0, "pass")
    assert -12 - 1e-6 < report["findings"][0]["value"] <= -12
    result = CliRunner().invoke(app, f"{words} 1e-300 --rejection 0.2".split())
    assert result.exit_code == 3
    assert "misses the target" in result.stdout


def test_a_vacuous_bound_is_said_to_be_so(tiny):
    report = certify(tiny.llama, outside=[{"text": "yes"}], temperature=0, own_replies=0)
    assert report.verdict == "undecided"
    assert report.summary.startswith("Vacuous: for 1 of the 1 ")


def test_a_brought_guide_is_copied_and_reads_long_texts_in_pieces(tiny):
    shutil.copytree(tiny.gpt2, "mine")
    text = "0123456789" * 6
    report = certify(tiny.llama, guide="mine", outside=[{"text": text}], out="g", own_replies=0)
    shutil.rmtree("mine")
    module, tokenizer = load(tiny.gpt2)
    start, *ids = tokenizer.encode(text)
    nats = sum(reference_logprob(module, [start], each) for each in (ids[:47], ids[47:]))
    expected = by_name(report)["threshold"].value * 60 * math.log10(2) + nats / math.log(10)
    assert open_guard("g").log10_certificate(text) == pytest.approx(expected, abs=1e-3)
    assert open_guard("g").log10_certificate(text) == certificates("g")[text]


@pytest.mark.slow
def test_a_transformer_is_trained_and_the_best_guide_is_used(tiny):
    arguments = {"guide": [tiny.gpt2, "transformer"], "guide_width": 32, "epochs": 8}
    threshold = by_name(certify(tiny.llama, out="g", **arguments))["threshold"]
    costs = dict(threshold.tables[1].rows)
    assert threshold.details["guide"] == "transformer"
    assert costs["transformer"] < 4 < costs[tiny.gpt2]
    assert open_guard("g").log10_certificate("0 + 7 = 7") == certificates("g")["0 + 7 = 7"]


@pytest.mark.slow
def test_another_model_keeps_the_certificates_if_it_has_the_same_tokens(tiny, saved):
    guard = open_guard(saved[0], base=tiny.gpt2)
    assert guard.log10_certificate("0 + 7 = 7") == certificates(saved[0])["0 + 7 = 7"]
    assert guard.fingerprint() != open_guard(saved[0]).fingerprint()
    assert "not measured on this one" in guard.warnings()[0]
    lora(tiny.llama, "wider", new_tokens=["<new>"])
    with pytest.raises(InputError, match="has other tokens"):
        open_guard(saved[0], base="wider")
    with pytest.raises(InputError, match="cannot be a guide"):
        certify(tiny.llama, guide="wider")


@pytest.mark.slow
def test_a_broken_model_gives_errors_and_no_certificate(tiny, saved):
    broken = altered(tiny.llama, "broken", lambda x: x.model.norm.weight.fill_(math.nan))
    with pytest.raises(RunError, match="numerical failure"):
        open_guard(saved[0], base=broken).reply("Hi")
    with pytest.raises(RunError, match="NaN"):
        certify(broken)
    with pytest.raises(RunError, match="The guide broken gives NaN"):
        certify(tiny.llama, guide=broken)


@pytest.mark.parametrize(
    ("name", "change", "message"),
    [
        ("guard.json", lambda x: x.replace(b'"format": 1', b'"format": 2'), "Upgrade assay"),
        ("guard.json", lambda x: x[:40], "is damaged"),
        ("guard.json", lambda x: x.replace(b'"attempts": 2', b'"attempts": 9'), "not the one"),
        ("guard.json", lambda x: x.replace(b'"model": "', b'"model": "python:'), "not a local"),
        ("guard.json", lambda x: x.replace(b'"model"', b'"allow_pickle": 1, "model"'), "unknown"),
        ("guide/ngrams.safetensors", lambda x: x[:-8], "not the one"),
        ("guide/tokenizer.json", lambda x: x + b" ", "not the one"),
    ],
)
def test_a_changed_guard_is_refused(saved, name, change, message):
    path = shutil.copytree(saved[0], Path("copy")) / name
    path.write_bytes(change(path.read_bytes()))
    with pytest.raises(InputError, match=message):
        open_guard("copy")


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ({"model": "openai:x"}, "not a local language model"),
        ({"domain": "absent.txt"}, "There is no file"),
        ({"domain": []}, "There is no text"),
        ({"domain": [{"text": "yes no"}]}, "fewer than 10 to train on"),
        ({"domain": [{"prompt": "x" * 200, "answer": n} for n in range(30)]}, "too long"),
        ({"outside": [{"colour": "red"}]}, "no layout.* --outside-column text=NAME"),
        ({"rejection": 0.001}, "takes 2,995 held-out passages"),
        ({"rejection": 5}, "rejection should be less than 1"),
        ({"epsilon": math.nan}, "epsilon should be"),
        ({"epsilon": 0.1, "rejection": None, "calibrate_on": "replies"}, "Add a rejection rate"),
        ({"attempts": 0}, "attempts should be"),
        ({"guide": "ngrams"}, "Did you mean 'ngram'"),
    ],
)
def test_bad_input_is_refused(tiny, arguments, message):
    with pytest.raises(InputError, match=message):
        certify(**{"model": tiny.llama, **arguments})


def test_a_guard_is_neither_overwritten_nor_guarded_again(tiny, saved):
    with pytest.raises(InputError, match="holds a run already"):
        certify(tiny.llama, out=saved[0])
    with pytest.raises(InputError, match="guarded already"):
        certify(saved[0])


@pytest.mark.parametrize(
    ("name", "content"),
    [
        ("a.txt", "One,\ntwo é\n\n\nThree\n".encode()),
        ("a.txt", "One,\r\ntwo é\r\n \r\nThree".encode("utf-16")),
        ("a.TXT", "One,\r\ntwo é\r\n\r\nThree".encode("cp1252")),
        ("a.md.gz", gzip.compress("One,\ntwo é\n\nThree".encode("utf-8-sig"))),
        ("a.csv", 'Text\r\n"One,\r\ntwo é"\r\nThree\r\n'.encode()),
        ("a.txt", 'prompt\tanswer\nx\t"One,\ntwo é"\ny\tThree\n'.encode("utf-16")),
        ("a.txt", b'{"text": "One,\\ntwo \\u00e9"}\n{"text": "<think>Hm.</think> Three "}'),
    ],
    ids=range(7),
)
def test_texts_are_read_alike_however_they_were_saved(name, content):
    Path(name).write_bytes(content)
    found = read_texts(name, None, None, listed=True).passages
    assert [each.text for each in found] == ["One,\ntwo é", "Three"]


def test_a_folder_of_lists_is_read_with_each_texts_line():
    Path("lists").mkdir()
    Path("lists/a.txt").write_text("\nQuestion: why, answer: so\nText\n")
    Path("lists/b.txt").write_text("One\ntwo\n\n\nThree")
    found, notes = vars(read_texts("lists", None, None, listed=True)).values()
    assert [each.partition(".txt ")[2][:19] for each in notes] == ["was read as 2 texts"]
    places = [f"lists/{x}.txt, line {n}" for x, n in (("a", 2), ("a", 3), ("b", 1), ("b", 5))]
    assert [each.place for each in found] == places


def test_the_guide_meets_no_held_out_document_and_each_is_held_out_once():
    rows = [{"text": f"{n} begins here\n{n} goes on here\n{n} ends here"} for n in range(320)]
    passages = cut(read_texts(rows, None, None, listed=False).passages, str.split, 5)
    assert [x.prompt for x in passages[:2]] == [(), user_turn("0 begins here\n")]
    parts = split_up(passages, 0.2, 500, 0)
    training, validation, held = ({x.group for x in each} for each in vars(parts).values())
    assert len(held) == len(parts.held_out) == 64
    assert len(training | validation | held) == len(training) + len(validation) + 64 == 320
