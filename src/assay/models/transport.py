"""One HTTP POST at a time, from any number of threads.

The `openai` client takes so long over each request that it cannot keep two quick servers busy.
"""

import json
import ssl
from collections.abc import Mapping
from typing import Any
from urllib.parse import unquote, urlsplit
from urllib.request import getproxies, proxy_bypass

import certifi
import urllib3

from assay.core.errors import InputError

_ONLY_REDIRECTS = urllib3.Retry(
    None, connect=False, read=False, other=0, redirect=3, respect_retry_after_header=False
)


class Unanswered(Exception):
    """No HTTP response came."""


class Transport:
    """It follows the usual variables for proxies and certificates."""

    def __init__(self, url: str, headers: Mapping[str, str], timeout: float, threads: int) -> None:
        self._url = url
        self._timeout = timeout
        options: dict[str, Any] = {
            "headers": {"Content-Type": "application/json", **headers},
            "timeout": timeout,
            "maxsize": threads + 1,
            "retries": _ONLY_REDIRECTS,
        }
        if url.startswith("https"):
            options["ssl_context"] = context = ssl.create_default_context()
            context.load_verify_locations(certifi.where())  # Python on macOS comes with none.
        self._pool = _proxy_for(url, options) or urllib3.PoolManager(**options)

    def post(self, path: str, body: object) -> urllib3.BaseHTTPResponse:
        try:
            return self._pool.request("POST", self._url + path, body=json.dumps(body).encode())
        except urllib3.exceptions.ReadTimeoutError:
            raise Unanswered(f"no reply within {self._timeout:g} s (see --timeout)") from None
        except urllib3.exceptions.HTTPError as error:
            cause: BaseException = error
            while cause.__cause__ is not None:
                cause = cause.__cause__
            raise Unanswered(str(cause)) from None

    def close(self) -> None:
        self._pool.clear()


def _proxy_for(url: str, options: dict[str, Any]) -> urllib3.PoolManager | None:
    target, proxies = urlsplit(url), getproxies()
    address = proxies.get(target.scheme) or proxies.get("all")
    if not address or proxy_bypass(target.netloc):
        return None
    proxy = urlsplit(address if "://" in address else f"http://{address}")
    if proxy.scheme not in ("http", "https"):
        raise InputError(
            f"A {proxy.scheme} proxy is set, and only HTTP ones work. Set HTTPS_PROXY, or add "
            f"{target.hostname} to NO_PROXY."
        )
    login = f"{unquote(proxy.username)}:{unquote(proxy.password or '')}" if proxy.username else None
    return urllib3.ProxyManager(
        f"{proxy.scheme}://{proxy.netloc.rpartition('@')[2]}",
        proxy_headers=urllib3.make_headers(proxy_basic_auth=login),
        **options,
    )
