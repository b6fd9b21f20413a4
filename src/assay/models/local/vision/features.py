"""Images' features, kept for the life of the process so that turns, models and runs share them."""

import threading
from collections import OrderedDict
from collections.abc import Callable, Hashable

from torch import Tensor

_MOST_BYTES = 512 * 1024**2


class Features:
    def __init__(self) -> None:
        self._kept: OrderedDict[Hashable, Tensor] = OrderedDict()
        self._size = 0
        self._lock = threading.Lock()

    def get(self, key: Hashable, compute: Callable[[], Tensor]) -> Tensor:
        with self._lock:
            if key not in self._kept:
                self._kept[key] = compute().cpu()
                self._size += self._kept[key].nbytes
            self._kept.move_to_end(key)
            while self._size > _MOST_BYTES and len(self._kept) > 1:
                self._size -= self._kept.popitem(last=False)[1].nbytes
            return self._kept[key]


FEATURES = Features()
