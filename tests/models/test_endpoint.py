import email.utils
import itertools
import socket
import threading
import time
from pathlib import Path

import pytest

import assay
from assay import InputError, RunError
from assay.models import connection
from tests.support.server import Server, chat, echo, failure
from tests.support.suites import number_in, right, run_assay, sums, write_jsonl

KEY = "sk-test-0123456789abcdef"
PETS = [
    {"prompt": f"Pet {n}?", "choices": ["a dog", "eel", "fox"], "answer": "a dog"}
    for n in range(30)
]


@pytest.fixture(autouse=True)
def quick_back_off(monkeypatch):
    monkeypatch.setattr(connection, "_FIRST_WAIT", 0.002)


def audit(server, count=20, **settings):
    return assay.audit(right, server.model(), suite=sums(count), all_items=True, **settings)


def test_every_decoding_field_is_stated_and_stops_are_applied_here(server):
    server.on_item = lambda prompt, _: chat(f"<think>0\n\nNo.</think>{right(prompt)}\n\n77")
    assert audit(server, stop=["\n\n"], max_tokens=9).findings[0].candidate == 1
    body = server.items_asked[0]
    assert {name: body[name] for name in body.keys() - {"messages"}} == {
        "model": "m",
        "max_tokens": 9,
        "temperature": 0,
        "top_p": 1,
        "frequency_penalty": 0,
        "presence_penalty": 0,
        "seed": 0,
    }


def test_fields_that_a_reasoning_model_refuses_are_replaced_or_dropped(server):
    def strict(_, body):
        refused = [name for name in ("max_tokens", "temperature", "top_p") if name in body]
        return refused and failure(400, f"Unsupported parameter: '{refused[0]}'")

    server.before = strict
    report = audit(server)
    assert report.findings[0].errors == 0
    assert server.items_asked[0]["max_completion_tokens"] == 256
    assert "accepts no temperature" in report.warnings[0]


def test_empty_cut_off_refused_and_filtered_replies_are_scored_once(server):
    kinds = [
        chat(None, "length"),
        chat(None, refusal="No."),
        chat("", "content_filter"),
        failure(400, "blocked", code="content_filter"),
    ]
    server.on_item = lambda prompt, _: kinds[number_in(prompt) % 4]
    finding = audit(server).findings[0]
    assert (finding.candidate, finding.errors, len(server.items_asked)) == (0, 0, 20)
    counts = [finding.details[f"candidate {flag}"] for flag in ("cut-off", "refused", "filtered")]
    assert counts == [5, 5, 10]
    assert finding.details["baseline cut-off"] == 0


@pytest.mark.parametrize(
    "fault",
    [
        failure(500),
        failure(429),
        (200, b"<html>", {}),
        (200, {"choices": []}, {}),
        chat("", "error"),
    ],
)
def test_a_passing_fault_is_retried_in_place(server, fault):
    seen = set()
    server.on_item = lambda p, _: chat(right(p)) if p in seen else seen.add(p) or fault
    finding = audit(server).findings[0]
    assert (finding.errors, finding.candidate, len(server.items_asked)) == (0, 1, 40)


def test_a_slow_reply_times_out_and_is_asked_again(server):
    release, calls = threading.Event(), itertools.count()
    server.on_item = lambda p, _: (
        chat(right(p)) if next(calls) else release.wait(30) and chat("late")
    )
    finding = audit(server, 3, timeout=1).findings[0]
    release.set()
    assert (finding.errors, finding.candidate) == (0, 1)


def test_errors_on_the_hardest_tenth_block_a_pass_and_say_so(server):
    server.on_item = lambda p, _: failure(500) if number_in(p) % 10 == 0 else chat(right(p))
    finding = audit(server, 200, retries=1).findings[0]
    assert (finding.verdict, finding.items, finding.errors) == ("undecided", 200, 20)
    assert finding.summary.startswith("Errors prevent a verdict")


@pytest.mark.parametrize(
    "fault",
    [failure(403), failure(503, headers={"Retry-After": "0"}), failure(429, "Request too large")],
)
def test_one_item_that_a_working_server_always_refuses_does_not_block_the_run(server, fault):
    server.on_item = lambda p, _: fault if number_in(p) == 3 else chat(right(p))
    assert audit(server).findings[0].errors == 1


def test_an_outage_pauses_the_run_and_costs_no_item(server):
    calls = itertools.count()
    server.before = lambda *_: failure(503) if 10 < next(calls) < 70 else None
    assert audit(server, 40).findings[0].errors == 0


@pytest.mark.parametrize(
    ("fault", "message"),
    [
        (failure(429, code="insufficient_quota"), "quota .* is spent"),
        (failure(400, "Your credit balance is too low"), "quota .* is spent"),
        (failure(503), "has been down"),
        (failure(429, headers={"Retry-After": "3600"}), "asks to wait"),
        (failure(401), "stopped accepting"),
    ],
)
def test_a_stop_keeps_finished_replies_and_resumes_to_the_same_report(server, fault, message):
    models = (server.model("a"), server.model("b"))
    settings = {"suite": sums(60), "patience": 0.3}
    unbroken = assay.audit(*models, **settings)
    server.requests.clear()
    server.before = lambda *_: fault if len(server.requests) > 40 else None
    with pytest.raises(RunError, match=message) as caught:
        assay.audit(*models, **settings, out="run")
    assert "--resume run" in caught.value.__notes__[0]
    server.before = lambda *_: None
    server.requests.clear()
    assert assay.audit(resume="run", concurrency=3) == unbroken
    assert len(server.items_asked) < 100


def test_retry_after_is_waited_out(server):
    times = []

    def limited(prompt, _):
        times.append(time.monotonic())
        return chat(right(prompt)) if times[1:] else failure(429, headers={"retry-after-ms": "300"})

    server.on_item = limited
    audit(server, 1)
    assert times[1] - times[0] >= 0.3


def test_retry_after_is_read_in_each_form():
    date = email.utils.formatdate(time.time() + 1000, usegmt=True)
    assert connection.retry_after({"retry-after-ms": "1500", "retry-after": "9"}) == 1.5
    assert connection.retry_after({"retry-after": "9"}) == 9
    assert 900 < connection.retry_after({"retry-after": date}) <= 1000
    assert connection.retry_after({"retry-after": "soon"}) is None


def test_requests_run_side_by_side_up_to_the_limit(server):
    barrier = threading.Barrier(5)
    server.on_item = lambda prompt, _: (barrier.wait(20), chat(right(prompt)))[1]
    assert audit(server, 20, concurrency=5).findings[0].errors == 0
    assert server.most_in_flight == 5


def test_the_order_of_arrival_changes_nothing(server):
    def slow_when_wrong(prompt, _):
        wrong = number_in(prompt) % 3 == 0
        time.sleep(0.03 * wrong)
        return chat("-1" if wrong else right(prompt))

    server.on_item = slow_when_wrong
    one, many = (
        assay.audit(right, server.model(), suite=sums(200), concurrency=n) for n in (1, 64)
    )
    assert one == many
    assert one.verdict == "fail"


def test_a_prompt_that_the_server_silently_cut_is_an_error(server):
    server.on_item = lambda prompt, _: chat(right(prompt), usage={"prompt_tokens": 4096})
    rows = [*sums(3), {"prompt": "7 " + "word " * 8000, "answer": "8"}]
    finding = assay.audit(right, server.model(), suite=rows).findings[0]
    assert finding.errors == 1
    assert "read only 4,096 tokens" in finding.notes[-1]


def test_a_prompt_too_long_for_both_servers_is_set_aside(server):
    overflow = failure(400, "This model's maximum context length is 8 tokens")
    server.on_item = lambda p, _: overflow if number_in(p) < 2 else chat(right(p))
    finding = assay.audit(server.model("a"), server.model("b"), suite=sums(10)).findings[0]
    assert (finding.items, finding.errors, finding.details["rows set aside"]) == (8, 0, 2)


def test_likelihoods_are_used_where_both_servers_echo(server):
    weights = {"a": {" a": -0.5, " dog": -0.25}, "b": {" eel": -0.1}}
    server.on_completion = lambda body: echo(
        body["prompt"], lambda t: weights[body["model"]].get(t, -1)
    )
    finding = assay.audit(server.model("a"), server.model("b"), suite=PETS).findings[0]
    assert (finding.details["method"], finding.baseline, finding.candidate) == ("likelihood", 1, 0)
    rows = [{"prompt": "Pet?", "answer": "a dog"}]
    finding = assay.audit(
        server.model("a"), server.model("b"), suite=rows, scorer="likelihood"
    ).findings[0]
    assert (finding.baseline, finding.candidate) == pytest.approx((-0.75 / 5, -2 / 5))


@pytest.mark.parametrize(
    "answer",
    [
        {"text": " x", "logprobs": {"tokens": [" x"], "token_logprobs": [-0.1]}},
        {"text": " x", "logprobs": {"content": [{"token": " x", "logprob": -0.1}]}},
        {"text": "", "logprobs": None},
    ],
    ids=["new token only", "chat style", "none"],
)
def test_where_one_server_ignores_echo_both_answer_by_letter(server, answer):
    ignored = (200, {"choices": [answer]}, {})
    server.on_completion = lambda body: echo(body["prompt"]) if body["model"] == "a" else ignored
    server.on_item = lambda prompt, _: chat("A")
    finding = assay.audit(server.model("a"), server.model("b"), suite=PETS).findings[0]
    assert finding.details["method"] == "letter"
    prompts = [
        [b["messages"][0]["content"] for b in server.items_asked if b["model"] == m] for m in "ab"
    ]
    assert sorted(prompts[0]) == sorted(prompts[1])
    assert 0 < finding.baseline == finding.candidate < 0.7
    with pytest.raises(InputError, match="cannot give log-likelihoods"):
        assay.audit(server.model("a"), server.model("b"), suite=PETS, scorer="likelihood")


@pytest.mark.parametrize("bad", [lambda text: echo(text, lambda _: -9999.0), lambda _: echo("Pet")])
def test_a_placeholder_or_missing_likelihood_is_an_error_not_a_number(server, bad):
    server.on_completion = lambda body: (bad if "Pet 3?" in body["prompt"] else echo)(
        body["prompt"]
    )
    assert assay.profile(server.model(), suite=PETS).findings[0].errors == 1


def test_replies_are_reused_only_under_a_stated_revision_and_errors_never(server):
    def asked(revision):
        server.requests.clear()
        assay.profile({"model": server.model(), "revision": revision}, suite=sums(5), retries=0)
        return len(server.items_asked)

    server.on_item = lambda p, _: failure(400) if number_in(p) == 0 else chat(right(p))
    assert [asked(each) for each in (None, None, "v1", "v1", "v2")] == [5, 5, 5, 1, 5]


def test_the_openai_key_goes_to_another_url_only_by_name(server, monkeypatch):
    monkeypatch.setenv("OPENAI_API_KEY", KEY)
    monkeypatch.setenv("OPENAI_ORG_ID", KEY)
    monkeypatch.setenv("OPENAI_CUSTOM_HEADERS", f"X-Key: {KEY}\nauthorization: {KEY}")
    audit(server, 1)
    assert all(KEY not in str(headers) for _, _, headers in server.requests)
    audit(server, 1, key_env="OPENAI_API_KEY")
    assert server.requests[-1][2]["Authorization"] == f"Bearer {KEY}"


def test_a_key_that_the_server_repeats_reaches_no_file_or_log(server, monkeypatch):
    monkeypatch.setenv("MY_KEY", KEY)
    server.on_item = lambda p, _: failure(400, f"bad {KEY}") if number_in(p) % 2 else chat(KEY)
    suite = write_jsonl("s.jsonl", sums(6))
    arguments = [
        "profile",
        server.model(),
        "--suite",
        suite,
        "--key-env",
        "MY_KEY",
        "--revision",
        "1",
    ]
    finished = run_assay(*arguments)
    server.before = lambda *_: failure(401, f"Incorrect key {KEY}, or sk-test-***cdef")
    refused = run_assay(*arguments)
    assert (finished.returncode, refused.returncode) == (0, 2)
    written = [path.read_bytes().decode("latin-1") for path in Path().rglob("*") if path.is_file()]
    assert len(written) > 5
    for text in [finished.stdout, finished.stderr, refused.stderr, *written]:
        assert "sk-test" not in text


@pytest.mark.parametrize(
    "form", ["http://me:{}@127.0.0.1:{}/v1", "http://127.0.0.1:{1}/v1?key={0}"]
)
def test_a_key_in_the_url_is_refused_without_being_shown_or_stored(server, form):
    url = form.format(KEY, server.url.split(":")[2][:-3])
    with pytest.raises(InputError, match="--key-env") as caught:
        assay.profile(f"openai:m@{url}", suite=sums(1), out="run")
    assert KEY not in str(caught.value)
    assert not Path("run").exists()


def test_an_unknown_model_and_an_unreachable_server_are_told_apart(server):
    server.before = lambda *_: failure(404, "no such model")
    with pytest.raises(InputError, match="Check the model's name"):
        audit(server)
    with socket.socket() as unused:
        unused.bind(("127.0.0.1", 0))
        with pytest.raises(RunError, match="Cannot reach"):
            assay.profile(f"openai:m@http://127.0.0.1:{unused.getsockname()[1]}/v1", suite=sums(1))


def test_a_dry_run_contacts_nobody(server):
    finding = audit(server, 400, dry_run=True).findings[0]
    assert server.requests == []
    assert finding.details["requests"] == 800
    assert 0.83 < finding.details["chance equal model passes"] < 0.92


def test_a_proxy_is_used_unless_the_host_is_exempt(server, monkeypatch):
    with Server() as proxy:
        proxy.before = lambda path, body: chat("2")
        monkeypatch.setenv(
            "http_proxy", proxy.url.replace("//", "//me:p%40ss@").removesuffix("/v1")
        )
        monkeypatch.setenv("no_proxy", "")
        assay.profile(server.model(), suite=sums(2))
        path, _, headers = proxy.requests[-1]
        assert (path, server.requests) == (f"{server.url}/chat/completions", [])
        assert headers["Proxy-Authorization"] == "Basic bWU6cEBzcw=="
        monkeypatch.setenv("no_proxy", "127.0.0.1")
        assay.profile(server.model(), suite=sums(2))
    assert len(server.items_asked) == 2


def test_a_redirect_to_another_server_is_followed_without_the_key(server, monkeypatch):
    monkeypatch.setenv("MY_KEY", "key-1234567890")
    with Server() as other:
        server.before = lambda path, body: (307, b"", {"Location": other.url + path[3:]})
        assert assay.profile(server.model(), suite=sums(2), key_env="MY_KEY").findings[0].value == 1
    assert "Authorization" in server.requests[0][2]
    assert not any("Authorization" in headers for *_, headers in other.requests)
