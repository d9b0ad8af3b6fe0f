"""Processes that run one job after another, so that the slow imports are paid for once.

Each is a fresh interpreter, since a process's GPU and its threads are settled by its environment at import. Jobs and
results are pickled over its standard streams, and it ends as soon as its input does: none outlives its parent. The
standard library's pools give neither of these, and would run the user's script again.
"""

import os
import pickle
import signal
import subprocess
import sys
import threading
import traceback
import warnings
from collections.abc import Callable, Iterator, Mapping, Sequence
from concurrent.futures import FIRST_COMPLETED, Future, ThreadPoolExecutor, wait
from contextlib import suppress
from dataclasses import dataclass
from queue import SimpleQueue
from typing import Any, Self

from ppal.errors import PpalError, explained

_THREAD_SETTINGS = ("OMP_NUM_THREADS", "MKL_NUM_THREADS", "OPENBLAS_NUM_THREADS", "OPENCV_FOR_THREADS_NUM")


@dataclass(frozen=True, eq=False)
class Job:
    """`call` must pickle. It starts once the job `after`, which comes earlier in the list, has ended in any way."""

    call: Callable[[], Any]
    after: Job | None = None


def environments(count: int, gpus: int, threads: int) -> list[dict[str, str]]:
    """The settings of `count` workers that take the GPUs in turn and share the threads."""
    share = dict.fromkeys(_THREAD_SETTINGS, str(max(1, threads // count)))
    if gpus < 2:
        return [share] * count
    visible = os.environ.get("CUDA_VISIBLE_DEVICES")
    names = visible.split(",") if visible else [str(index) for index in range(gpus)]
    return [share | {"CUDA_VISIBLE_DEVICES": names[index % gpus].strip()} for index in range(count)]


class Workers:
    """One process for each environment, started when it is first needed. With none, jobs run in this process."""

    def __init__(self, settings: Sequence[Mapping[str, str]]) -> None:
        self._workers = [_Worker(one) for one in settings]
        self._threads = ThreadPoolExecutor(len(settings) or 1)

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        for worker in self._workers:
            worker.kill()
        self._threads.shutdown()
        for worker in self._workers:
            worker.close()

    def run(self, jobs: Sequence[Job]) -> Iterator[tuple[Job, Any]]:
        """Yield each job as it ends, with its result or a `PpalError`. A free worker takes the first that is ready."""
        if not self._workers:
            yield from ((job, _attempt(job.call)) for job in jobs)
            return
        waiting, idle = list(jobs), self._workers[::-1]
        ended: set[Job | None] = {None}
        busy: dict[Future[Any], tuple[Job, _Worker]] = {}
        while waiting or busy:
            while idle and (ready := next((job for job in waiting if job.after in ended), None)):
                waiting.remove(ready)
                worker = idle.pop()
                worker.start()
                busy[self._threads.submit(worker.call, ready.call)] = ready, worker
            for future in wait(busy, return_when=FIRST_COMPLETED).done:
                job, worker = busy.pop(future)
                if isinstance(result := future.result(), PpalError):
                    worker.close()  # after a CUDA error, every later job of that process would fail too
                ended.add(job)
                idle.append(worker)
                yield job, result


class _Worker:
    def __init__(self, settings: Mapping[str, str]) -> None:
        self._settings = settings
        self._process: Any = None

    def start(self) -> None:
        environment = {**os.environ, **self._settings, "PYTHONPATH": os.pathsep.join(sys.path)}
        command = [sys.executable, "-P", "-c", f"from {__name__} import serve; serve()"]
        pipe = subprocess.PIPE
        self._process = self._process or subprocess.Popen(command, stdin=pipe, stdout=pipe, env=environment)

    def call(self, call: Callable[[], Any]) -> Any:
        try:
            self._process.stdin.write(pickle.dumps(pickle.dumps(call)))
            self._process.stdin.flush()
            return pickle.load(self._process.stdout)
        except EOFError, OSError, pickle.UnpicklingError:
            return PpalError(f"its process ended with status {self._process.wait()}; if memory ran out, lower --jobs")

    def kill(self) -> None:
        if self._process:
            self._process.kill()

    def close(self) -> None:
        if self._process:
            with suppress(OSError), self._process:
                self._process.kill()
            self._process = None


def _attempt(call: Callable[[], Any]) -> Any:
    try:
        with explained("unexpected error"):
            return call()
    except PpalError as error:
        if os.environ.get("PPAL_DEBUG"):
            traceback.print_exc()
        return PpalError(str(error).rpartition("PpalError: ")[2].strip())  # a data loader adds its traceback


def serve() -> None:
    """A worker's life."""
    incoming, outgoing = os.fdopen(os.dup(0), "rb"), os.fdopen(os.dup(1), "wb")
    os.dup2(os.open(os.devnull, os.O_RDONLY), 0)
    os.dup2(2, 1)  # what a library prints must not pass for a result
    signal.signal(signal.SIGINT, signal.SIG_IGN)  # Ctrl-C is the parent's to handle
    if not os.environ.get("PPAL_DEBUG"):
        warnings.simplefilter("ignore")
    calls: SimpleQueue[bytes] = SimpleQueue()

    def listen() -> None:
        try:
            while True:
                calls.put(pickle.load(incoming))  # bytes: unpickling the call itself starts the slow imports
        finally:
            os._exit(0)

    threading.Thread(target=listen, daemon=True).start()
    while True:
        outgoing.write(pickle.dumps(_attempt(lambda: pickle.loads(calls.get())())))
        outgoing.flush()
