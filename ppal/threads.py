"""Work on threads, for libraries that let go of the interpreter's lock: OpenCV, hashlib and file reads."""

import os
from collections import deque
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import Future, ThreadPoolExecutor

_THREADS = min(16, os.process_cpu_count() or 1)


def ahead[Item, T](job: Callable[[Item], T], items: Iterable[Item], lead: int) -> Iterator[T]:
    """`map` on threads, at most `lead` results ahead of the reader."""
    with ThreadPoolExecutor(_THREADS) as threads:
        waiting: deque[Future[T]] = deque()
        for item in items:
            waiting.append(threads.submit(job, item))
            if len(waiting) > lead:
                yield waiting.popleft().result()
        yield from (future.result() for future in waiting)
