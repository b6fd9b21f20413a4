"""Run blocking calls side by side."""

import threading
from collections import deque
from collections.abc import Callable, Iterator, Sequence
from functools import partial
from queue import SimpleQueue
from typing import TypeVar

Task = TypeVar("Task")
Result = TypeVar("Result")


class Workers:
    """At most `limit` threads, which serve the tasks of all callers in order of arrival.

    Unlike an executor's, they never keep an interrupted program from ending.
    """

    def __init__(self, limit: int) -> None:
        self._limit = limit
        self._waiting: deque[Callable[[], None]] = deque()
        self._lock = threading.Lock()
        self._running = 0
        self._failure: BaseException | None = None

    def as_they_finish(
        self, work: Callable[[Task], Result], tasks: Sequence[Task]
    ) -> Iterator[dict[int, Result]]:
        """Start at once, and yield results by position as they come.

        After an exception no waiting task starts, and those in flight are yielded before it is
        raised.
        """
        finished: SimpleQueue[tuple[int, Result] | BaseException] = SimpleQueue()

        def attempt(position: int, task: Task) -> None:
            try:
                finished.put(self._failure or (position, work(task)))
            except BaseException as error:
                self._failure = self._failure or error
                finished.put(self._failure)

        def collect(left: int) -> Iterator[dict[int, Result]]:
            failure = None
            while left:
                entries = [finished.get()]
                entries += [finished.get() for _ in range(finished.qsize())]
                left -= len(entries)
                failure = next((x for x in entries if isinstance(x, BaseException)), failure)
                if results := dict(entry for entry in entries if isinstance(entry, tuple)):
                    yield results
            if failure is not None:
                raise failure

        with self._lock:
            self._failure = self._failure if self._running else None
            self._waiting.extend(partial(attempt, *entry) for entry in enumerate(tasks))
            more = min(self._limit - self._running, len(tasks))
            self._running += more
        for _ in range(more):
            threading.Thread(target=self._serve, daemon=True).start()
        return collect(len(tasks))

    def _serve(self) -> None:
        while True:
            with self._lock:
                if not self._waiting:
                    self._running -= 1
                    return
                attempt = self._waiting.popleft()
            attempt()
