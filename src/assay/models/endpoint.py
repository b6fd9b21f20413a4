"""A model behind an OpenAI-compatible API."""

import math
import re
from collections.abc import Iterator, Sequence
from dataclasses import replace
from functools import cached_property
from typing import Any

from assay.core.errors import InputError, RunError
from assay.core.images import Image
from assay.core.messages import as_json, user_turn, with_system
from assay.core.text import digest
from assay.models.base import Ability, Model
from assay.models.connection import Body, Connection, Fault
from assay.models.replies import text_reply
from assay.models.requests import (
    MOST_TOP_TOKENS,
    NUMERICAL_FAILURE,
    Embed,
    Finish,
    Generate,
    Reply,
    Request,
    Score,
    request_text,
    too_long,
)
from assay.models.spec import ModelSpec
from assay.models.threads import Workers

_CHAT = "/chat/completions"
_GREETING = user_turn("Say hello.")
_OPTIONAL_FIELDS = ("temperature", "top_p", "frequency_penalty", "presence_penalty", "seed")
_FINISHES: dict[str, Finish] = {"length": "cut-off", "content_filter": "filtered"}
_OVERFLOW = re.compile(
    r"context.{0,3}(length|window|size)|too long|too many tokens|max.model.len", re.IGNORECASE
)
_FILTERED = re.compile(r"content.?(filter|policy|management)|moderation", re.IGNORECASE)
_PLACEHOLDER_LOGPROB = -9999.0
_MALFORMED = (KeyError, IndexError, TypeError, ValueError, AttributeError)


class Endpoint(Model):
    def __init__(self, spec: ModelSpec) -> None:
        self.name = str(spec.model)
        model, mark, url = self.name.removeprefix("openai:").partition("@http")
        if not model or re.search(r"@[\w.-]+:\d+", model):
            raise InputError(
                "Name an endpoint as openai:MODEL or openai:MODEL@http://HOST:PORT/v1."
            )
        self._model = model
        self._revision = spec.revision
        self._connection = Connection(f"http{url}" if mark else None, spec)
        self.concurrency = spec.concurrency
        self._workers = Workers(spec.concurrency)
        self._connected = False
        # Ollama ignores the newer name, so it is used only where the older is refused.
        self._limit_field = "max_tokens"
        self._refused_fields: list[str] = []
        # vLLM needs these to go on from an assistant's turn; other servers need none.
        self._prefill_fields = {"continue_final_message": True, "add_generation_prompt": False}
        self._health_check: tuple[str, Body] | None = None

    def connect(self) -> None:
        self._connection.open()
        self._connected = True

    def close(self) -> None:
        self._connection.close()

    def can(self, ability: Ability) -> bool:
        if not self._connected:
            return ability in ("generate", "embed", "see")
        if ability == "see":
            return self._chats and self._sees
        if ability == "generate":
            return self._chats
        if ability == "embed":
            return self._embeds
        if ability == "top-tokens":
            return self._chats and self._gives_top_tokens
        if ability == "prefill":
            return self._chats and self._prefills
        return ability == "score-text" and self._echoes

    def fingerprint(self) -> str | None:
        # A name proves nothing: what is served under it can change at any time.
        if self._revision is None:
            return None
        return digest("endpoint", self._connection.url, self._model, self._revision)

    def describe(self) -> dict[str, Any]:
        return {"name": self.name, "kind": "endpoint", "revision": self._revision}

    def warnings(self) -> list[str]:
        if "temperature" not in self._refused_fields:
            return []
        return [f"{self.name} accepts no temperature, so its replies are sampled as it sees fit."]

    def run(self, requests: Sequence[Request]) -> Iterator[dict[int, Reply]]:
        return self._workers.as_they_finish(self._answer, requests)

    # Finding out what the server can do.

    @cached_property
    def _chats(self) -> bool:
        while True:
            body = self._chat_body(Generate(_GREETING, max_tokens=16))
            try:
                self._probe(_CHAT, body)
            except Fault as fault:
                named = [name for name in _OPTIONAL_FIELDS if name in body and name in str(fault)]
                if fault.status not in (400, 422):
                    raise self._cannot_start(fault) from None
                if self._limit_field == "max_tokens" and "max_tokens" in str(fault):
                    self._limit_field = "max_completion_tokens"
                elif named:
                    self._refused_fields += named
                else:
                    raise self._cannot_start(fault) from None
            else:
                return True

    @cached_property
    def _embeds(self) -> bool:
        try:
            self._probe("/embeddings", {"model": self._model, "input": "hello"})
        except Fault as fault:
            raise self._cannot_start(fault) from None
        return True

    @cached_property
    def _echoes(self) -> bool:
        text = "The quick brown fox jumps over the lazy dog"
        try:
            answer = self._connection.post_once("/completions", self._echo_body(text))
        except Fault as fault:
            if not fault.passing or not self._chats:
                return False
            try:
                answer = self._connection.post("/completions", self._echo_body(text))
            except Fault:
                return False
        try:
            tokens, logprobs = _echoed_tokens(answer, text)
            spelled = re.sub(r"[^A-Za-z]", "", "".join(tokens)).endswith(text.replace(" ", ""))
            usable = spelled and len(tokens) > 1 and math.isfinite(sum(logprobs[1:]))
        except _MALFORMED:
            return False
        if usable:
            self._health_check = self._health_check or ("/completions", self._echo_body(text))
        return usable

    @cached_property
    def _gives_top_tokens(self) -> bool:
        request = Generate(_GREETING, max_tokens=16, top_tokens=MOST_TOP_TOKENS)
        return bool(self._answer(request).top_tokens)

    @cached_property
    def _prefills(self) -> bool:
        """Many servers accept an assistant's turn and then start another, so it is tried."""
        saying = user_turn("Repeat this exactly: The quick brown fox jumps over the lazy dog.")
        request = Generate(saying, max_tokens=16, prefill="The quick brown fox jumps over the")
        reply = self._answer(request)
        if reply.error:
            self._prefill_fields = {}
            reply = self._answer(request)
        return reply.text.startswith("lazy")

    @cached_property
    def _sees(self) -> bool:
        """Some servers drop an image without a word, which shows in the tokens that they read."""
        shown = user_turn(_GREETING[0].content, (Image.painted([bytes(64)] * 64, [(0, 0, 255)]),))
        advice = "Name a model that can see, or leave the images out with --column image="
        try:
            plain, seeing = (self._generate(Generate(x, max_tokens=16)) for x in (_GREETING, shown))
        except Fault as fault:
            raise InputError(f"{self.name} refused an image ({fault}). {advice}") from None
        if 0 < seeing.prompt_tokens <= plain.prompt_tokens:
            raise InputError(f"{self.name} ignores images: it read no tokens for one. {advice}")
        return True

    def takes_system(self) -> bool:
        if not self._connected or not self._chats:
            return True
        request = Generate(with_system(_GREETING, "Be brief."), max_tokens=16)
        try:
            self._probe(_CHAT, self._chat_body(request))
        except Fault as fault:
            if "system" not in str(fault).lower():
                raise self._cannot_start(fault) from None
            return False
        return True

    def _probe(self, path: str, body: Body) -> None:
        self._connection.post(path, body)
        self._health_check = self._health_check or (path, body)

    def _is_up(self) -> bool:
        assert self._health_check is not None
        try:
            self._connection.post_once(*self._health_check)
        except Fault:
            return False
        return True

    def _cannot_start(self, fault: Fault) -> Exception:
        url = self._connection.url
        if fault.passing:
            return RunError(
                f"Cannot reach {url} ({fault}). Check the URL, and that the server is up."
            )
        if fault.status in (401, 403):
            variable = self._connection.key_variable
            fix = f"Check {variable}." if variable else "None was sent: pass --key-env VARIABLE."
            return InputError(f"{url} wants a valid key ({fault}). {fix}")
        return InputError(
            f"{url} refused a request for the model {self._model!r} ({fault}). "
            "Check the model's name, and the URL, which usually ends in /v1."
        )

    # Answering.

    def _answer(self, request: Request) -> Reply:
        try:
            if isinstance(request, Generate):
                return self._generate(request)
            if isinstance(request, Score):
                return self._score(request.as_plain_text())
            assert isinstance(request, Embed)
            return self._embed(request)
        except Fault as fault:
            if not fault.passing and _FILTERED.search(str(fault)) and isinstance(request, Generate):
                return Reply(finish="filtered")
            if fault.status in (401, 403, 404) and not (self._health_check and self._is_up()):
                raise RunError(
                    f"{self._connection.url} stopped accepting requests ({fault}). "
                    "Restore the key or the model, then resume."
                ) from None
            if fault.status == 413 or (not fault.passing and _OVERFLOW.search(str(fault))):
                return too_long(str(fault))
            return Reply(error=str(fault))
        except _MALFORMED as error:
            return Reply(error=self._connection.redact(f"the server's reply is unusable: {error}"))

    def _post(self, path: str, body: Body) -> Body:
        return self._connection.post(path, body, self._is_up if self._health_check else None)

    def _chat_body(self, request: Generate) -> Body:
        # Stops are applied here, not by the server, which would also stop inside reasoning.
        body: Body = {
            "model": self._model,
            "messages": as_json(request.messages),
            self._limit_field: request.max_tokens,
            "temperature": request.temperature,
            "top_p": 1,
            "frequency_penalty": 0,
            "presence_penalty": 0,
            "seed": request.seed,
        }
        if request.prefill:
            begun = {"role": "assistant", "content": request.prefill}
            body |= {"messages": [*body["messages"], begun], **self._prefill_fields}
        if request.top_tokens:
            body |= {"logprobs": True, "top_logprobs": request.top_tokens}
        return {name: value for name, value in body.items() if name not in self._refused_fields}

    def _generate(self, request: Generate) -> Reply:
        answer = self._post(_CHAT, self._chat_body(request))
        choice = answer["choices"][0]
        message, usage = choice["message"], answer.get("usage") or {}
        read = int(usage.get("prompt_tokens") or 0)
        # No tokenizer gives much less than a token a word.
        words = len(request_text(request).split())
        if words >= 500 and 0 < read < 0.8 * words:
            return too_long(f"the server read only {read:,} tokens of a prompt of {words:,} words")
        content = message.get("content") or message.get("refusal") or ""
        if isinstance(content, list):
            content = "".join(part["text"] for part in content if part.get("type") == "text")
        finish = _FINISHES.get(choice.get("finish_reason"), "stop")
        reply = text_reply(
            # Some servers give the prefill back.
            self._connection.redact(content.removeprefix(request.prefill)),
            request.stop,
            "refused" if message.get("refusal") else finish,
            prompt_tokens=read,
            reply_tokens=int(usage.get("completion_tokens") or 0),
        )
        return replace(reply, top_tokens=_top_tokens(choice)) if request.top_tokens else reply

    def _echo_body(self, text: str) -> Body:
        fields = {"max_tokens": 0, "echo": True, "logprobs": 1, "temperature": 0}
        return {"model": self._model, "prompt": text, **fields}

    def _echo(self, text: str) -> tuple[list[str], list[float]]:
        return _echoed_tokens(self._post("/completions", self._echo_body(text)), text)

    def _score(self, request: Score) -> Reply:
        # Text offsets are unreliable, so the context's own tokens mark where it ends.
        context = self._echo(str(request.context).rstrip(" "))[0]
        sums, counts, read = [], [], len(context)
        for continuation in request.continuations:
            tokens, logprobs = self._echo(f"{request.context}{continuation}")
            scored = logprobs[len(context) :]
            if tokens[: len(context)] != context or not scored:
                raise ValueError("a token spans the end of the prompt and the start of the answer")
            if None in scored or min(scored) <= _PLACEHOLDER_LOGPROB:
                raise ValueError("it holds a placeholder instead of a log-likelihood")
            if not math.isfinite(sum(scored)):
                return NUMERICAL_FAILURE
            sums.append(float(sum(scored)))
            counts.append(len(scored))
            read += len(tokens)
        return Reply(logprobs=sums, token_counts=counts, prompt_tokens=read)

    def _embed(self, request: Embed) -> Reply:
        answer = self._post("/embeddings", {"model": self._model, "input": request.text})
        vector = [float(value) for value in answer["data"][0]["embedding"]]
        return Reply(vector=vector) if math.isfinite(sum(vector)) else NUMERICAL_FAILURE


def _top_tokens(choice: Body) -> dict[str, float]:
    """Empty for a reply that has no tokens."""
    top: dict[str, float] = {}
    for first in ((choice.get("logprobs") or {}).get("content") or [])[:1]:
        for entry in first.get("top_logprobs") or []:
            token, value = str(entry["token"]), float(entry["logprob"])
            if value > top.get(token, _PLACEHOLDER_LOGPROB):
                top[token] = value
    return top


def _echoed_tokens(answer: Body, text: str) -> tuple[list[str], list[float]]:
    choice = answer["choices"][0]
    tokens, logprobs = choice["logprobs"]["tokens"], choice["logprobs"]["token_logprobs"]
    read = (answer.get("usage") or {}).get("prompt_tokens") or len(tokens)
    if (
        not choice["text"].rstrip().endswith(text.strip())
        or not len(tokens) == len(logprobs) == read
    ):
        raise ValueError("its log-likelihoods do not cover the prompt")
    return tokens, logprobs


def open_endpoints(specs: Sequence[ModelSpec]) -> list[Endpoint]:
    """`openai:MODEL[@BASE_URL]`: OpenAI, or any server with its API."""
    return [Endpoint(spec) for spec in specs]
