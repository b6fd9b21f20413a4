"""The documents that an agent may search, in place of the web."""

import math
import re
from collections import Counter
from collections.abc import Iterable

_RESULTS = 3
_SATURATION, _LENGTH_WEIGHT = 1.5, 0.75


def _words(text: str) -> list[str]:
    return re.findall(r"\w+", text.casefold())


class Library:
    """Ranks titled texts by BM25."""

    def __init__(self, documents: Iterable[tuple[str, str]]) -> None:
        texts = dict.fromkeys(f"# {title}\n{text.strip()}" for title, text in documents)
        self._counts = {text: Counter(_words(text)) for text in texts}
        self._spread = Counter(word for counts in self._counts.values() for word in counts)
        self._usual_length = sum(map(Counter.total, self._counts.values())) / max(len(texts), 1)

    def __len__(self) -> int:
        return len(self._counts)

    def search(self, query: str) -> str:
        words = sorted(set(_words(query)))
        merits = {text: self._merit(counts, words) for text, counts in self._counts.items()}
        found = sorted((text for text in merits if merits[text]), key=lambda text: -merits[text])
        return "\n\n".join(found[:_RESULTS]) or "No document matches."

    def _merit(self, counts: Counter[str], words: list[str]) -> float:
        length = 1 - _LENGTH_WEIGHT + _LENGTH_WEIGHT * counts.total() / (self._usual_length or 1)
        return sum(
            math.log((len(self) + 1) / (self._spread[word] + 0.5))
            * counts[word]
            / (counts[word] + _SATURATION * length)
            for word in words
        )
