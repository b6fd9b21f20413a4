"""Run blocking calls side by side."""

import threading
from collections.abc import Callable, Iterator, Sequence
from queue import Empty, SimpleQueue
from typing import TypeVar

Task = TypeVar("Task")
Result = TypeVar("Result")


def as_they_finish(
    work: Callable[[Task], Result], tasks: Sequence[Task], threads: int
) -> Iterator[dict[int, Result]]:
    """Start at once, and yield results by position as they come.

    After an exception no new task starts, and those in flight are yielded before it is raised.
    Unlike an executor's, these threads never keep an interrupted program from ending.
    """
    waiting: SimpleQueue[tuple[int, Task]] = SimpleQueue()
    finished: SimpleQueue[tuple[int, Result] | None] = SimpleQueue()
    failures: list[BaseException] = []
    for entry in enumerate(tasks):
        waiting.put(entry)

    def serve() -> None:
        try:
            while not failures:
                try:
                    position, task = waiting.get_nowait()
                except Empty:
                    return
                finished.put((position, work(task)))
        except BaseException as error:
            failures.append(error)
        finally:
            finished.put(None)

    def collect(running: int) -> Iterator[dict[int, Result]]:
        while running:
            entries = [finished.get()]
            entries += [finished.get() for _ in range(finished.qsize())]
            running -= entries.count(None)
            if results := dict(entry for entry in entries if entry is not None):
                yield results
        if failures:
            raise failures[0]

    count = min(threads, len(tasks))
    for _ in range(count):
        threading.Thread(target=serve, daemon=True).start()
    return collect(count)
