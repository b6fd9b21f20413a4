"""HTTP to an OpenAI-compatible server: keys, retries, rate limits and outages."""

import json
import logging
import math
import os
import random
import re
import threading
import time
from collections.abc import Callable, Mapping
from email.utils import parsedate_to_datetime
from typing import Any
from urllib.parse import urlsplit

from assay import __version__
from assay.core.errors import InputError, RunError
from assay.core.text import shorten, well_formed
from assay.models.spec import ModelSpec
from assay.models.transport import Transport, Unanswered

_FIRST_WAIT = 0.25
_LONGEST_WAIT = 20.0
_SHORTEST_SECRET = 8
_LONGEST_WORD = 15
_NO_QUOTA = re.compile(
    r"insufficient_quota|exceeded your current quota|billing_hard_limit|credit balance"
)

Body = dict[str, Any]
_log = logging.getLogger(__name__)


class Fault(Exception):
    """One failed try. `status` is `None` where no usable HTTP response came."""

    def __init__(self, status: int | None, message: str, retry_after: float | None = None) -> None:
        super().__init__(f"HTTP {status}: {message}" if status else message)
        self.status = status
        self.retry_after = retry_after

    @property
    def passing(self) -> bool:
        return self.status is None or self.status in (408, 409, 425, 429) or self.status >= 500


def retry_after(headers: Mapping[str, str]) -> float | None:
    """The wait in seconds that a response asks for."""
    for header, unit in (("retry-after-ms", 0.001), ("retry-after", 1.0)):
        if (value := headers.get(header)) is None:
            continue
        try:
            seconds = float(value) * unit
        except ValueError:
            try:
                seconds = parsedate_to_datetime(value).timestamp() - time.time()
            except ValueError:
                continue
        if math.isfinite(seconds):
            return max(seconds, 0.0)
    return None


def _check_url(url: str) -> None:
    try:
        parts = urlsplit(url)
        usable = parts.scheme in ("http", "https") and parts.hostname and parts.port != 0
    except ValueError:
        usable = False
    if not usable:
        raise InputError("An endpoint's URL must look like http://HOST:PORT/v1. Check it.")
    if parts.username or parts.password or parts.query:
        raise InputError(
            f"The URL for {parts.hostname} holds credentials or a query, which would be stored "
            "with the run. Remove them, and pass --key-env with the name of the key's variable."
        )


class Connection:
    """Posts JSON to one server, from any number of threads."""

    def __init__(self, url: str | None, spec: ModelSpec) -> None:
        self.url = (url or os.environ.get("OPENAI_BASE_URL") or "https://api.openai.com/v1").rstrip(
            "/"
        )
        _check_url(self.url)
        self._spec = spec
        self._own_url = url is not None
        self.key_variable = spec.key_env or (None if url else "OPENAI_API_KEY")
        self._key = os.environ.get(self.key_variable or "", "").strip()
        self._client: Transport | None = None
        self._closed = threading.Event()
        self._not_before = 0.0

    def open(self) -> None:
        needs_key = self._spec.key_env or not (self._own_url or os.environ.get("OPENAI_BASE_URL"))
        if needs_key and not self._key:
            # The name may be a key that was pasted by mistake.
            name = self.key_variable if str(self.key_variable).isupper() else "that --key-env names"
            raise InputError(
                f"The variable {name} is not set. Export the key for {self.url} in it."
            )
        if not re.fullmatch(r"[!-~]*", self._key):
            raise InputError(f"{self.key_variable} holds characters that no key has. Set it again.")
        self._client = Transport(
            self.url, self._headers(), self._spec.timeout, self._spec.concurrency
        )

    def close(self) -> None:
        self._closed.set()
        if self._client is not None:
            self._client.close()

    def _headers(self) -> dict[str, str]:
        headers = {"User-Agent": f"assay/{__version__}"}
        headers["Authorization"] = self._key and f"Bearer {self._key}"
        if not self._own_url:  # What the environment sets up for OpenAI is not for other hosts.
            headers["OpenAI-Organization"] = os.environ.get("OPENAI_ORG_ID", "").strip()
            headers["OpenAI-Project"] = os.environ.get("OPENAI_PROJECT_ID", "").strip()
        return {name: value for name, value in headers.items() if value}

    def redact(self, text: str) -> str:
        """Remove the key, unless it is a stand-in such as `EMPTY` that a reply may hold."""
        is_word = self._key.isalpha() and len(self._key) <= _LONGEST_WORD
        if len(self._key) >= _SHORTEST_SECRET and not is_word:
            text = text.replace(self._key, "[key]")
        return well_formed(text)

    def _fault_text(self, body: object) -> str:
        text = body if isinstance(body, str) else json.dumps(body, ensure_ascii=False)
        # Servers quote both ends of a refused key.
        text = re.sub(r"[\w-]{2,12}\*{3,}[\w-]{0,6}", "[key]", self.redact(text)[:2000])
        return shorten(" ".join(text.split()), 400)

    def post_once(self, path: str, body: Body) -> Body:
        assert self._client is not None
        self._wait(self._not_before - time.monotonic())
        try:
            response = self._client.post(path, body)
        except Unanswered as reason:
            raise Fault(None, self._fault_text(str(reason))) from None
        try:
            answer = json.loads(response.data)
        except (ValueError, RecursionError):
            answer = response.data.decode(errors="replace")
        if (status := response.status) >= 300:
            error = answer.get("error", answer) if isinstance(answer, dict) else answer
            text = self._fault_text(error or response.reason or "")
            if status == 402 or (status < 500 and _is_quota(error)):
                raise RunError(
                    f"The quota at {self.url} is spent ({text}). Add credit, then resume."
                )
            # No wait helps a request that alone exceeds the rate limit.
            status = 413 if status == 429 and "too large" in text else status
            raise Fault(status, text, retry_after(response.headers))
        if isinstance(answer, str):
            raise Fault(None, "the reply is not JSON")
        if not isinstance(answer, dict) or not (answer.get("choices") or answer.get("data")):
            raise Fault(None, f"the reply holds no result: {self._fault_text(answer)}")
        if _gave_up(answer.get("choices")):
            raise Fault(None, "the server gave up on the reply")
        return answer

    def post(self, path: str, body: Body, is_up: Callable[[], bool] | None = None) -> Body:
        """Post with retries. A `Fault` that comes out belongs to this request, not to the server.

        Once the retries are spent, `is_up` tells the two apart, and an outage is waited out.
        """
        started = time.monotonic()
        failures = waits = 0
        while True:
            try:
                return self.post_once(path, body)
            except Fault as fault:
                if not fault.passing:
                    raise
                if fault.status != 429:
                    failures += 1
                    # Ask before the last try and after it: an outage may end or begin there.
                    if failures >= max(self._spec.retries, 1) and is_up and not is_up():
                        self._wait_for_recovery(fault, is_up)
                        failures = 0
                    elif failures > self._spec.retries:
                        raise
                wait = max(fault.retry_after or 0.0, _backoff(waits))
                waits += 1
                if fault.status == 429 or fault.retry_after is not None:
                    self._hold_back(fault, wait, started)
                self._wait(wait)

    def _hold_back(self, fault: Fault, wait: float, started: float) -> None:
        """Pause every thread, since a limit applies to them all."""
        now = time.monotonic()
        if now + wait - started > self._spec.patience:
            raise RunError(
                f"{self.url} asks to wait longer than {self._spec.patience:g} s ({fault}). "
                "Resume later, or lower --concurrency."
            ) from None
        _log.info("%s asks to slow down. Waiting.", self.url)
        self._not_before = max(self._not_before, now + (fault.retry_after or 0.0))

    def _wait_for_recovery(self, fault: Fault, is_up: Callable[[], bool]) -> None:
        deadline = time.monotonic() + self._spec.patience
        _log.info("Paused: %s is not answering. Waiting for it to come back.", self.url)
        tries = 0
        while (left := deadline - time.monotonic()) > 0:
            self._wait(min(_backoff(tries), left))
            tries += 1
            if is_up():
                return
        raise RunError(
            f"{self.url} has been down for {self._spec.patience:g} s ({fault}). "
            "Bring it back, then resume."
        )

    def _wait(self, seconds: float) -> None:
        if self._closed.wait(max(seconds, 0.0)):
            raise RunError(f"The connection to {self.url} was closed.")


def _backoff(tries: int) -> float:
    return min(_FIRST_WAIT * 2.0 ** min(tries, 20), _LONGEST_WAIT) * random.uniform(0.75, 1.0)


def _gave_up(choices: object) -> bool:
    first = choices[0] if isinstance(choices, list) and choices else None
    return isinstance(first, dict) and first.get("finish_reason") in ("error", "abort")


def _is_quota(body: object) -> bool:
    return bool(_NO_QUOTA.search(str(body).lower()))
