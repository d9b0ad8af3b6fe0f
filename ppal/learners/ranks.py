"""The processes of a run under torchrun. Without it there is one, and every call here is plain."""

import multiprocessing
import os
import socket
import threading
import warnings
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from datetime import timedelta
from typing import Any

import torch
import torch.distributed as dist

from ppal.errors import PpalError
from ppal.progress import Progress

# Waiting for another rank's selection, download or share of the pool is no fault, however long it takes.
# A rank that dies closes its sockets, and that ends the wait at once.
_PATIENCE = timedelta(days=7)


@dataclass
class Ranks:
    index: int = 0
    size: int = 1
    device: str = "cpu"
    _waiting_room: Any = None  # a gloo group: waiting in it holds no GPU, and trips no NCCL watchdog

    @property
    def leads(self) -> bool:
        return self.index == 0

    def each[T](self, job: Callable[[], T]) -> list[T]:
        """Run `job` on every rank and wait for all. All get every result, or all raise the first user's error."""
        if self.size == 1:
            return [job()]
        try:
            outcome: T | PpalError = job()
        except (PpalError, OSError) as error:
            outcome = PpalError(str(error))
        outcomes: list[Any] = [None] * self.size
        dist.all_gather_object(outcomes, outcome, group=self._waiting_room)
        for outcome in outcomes:
            if isinstance(outcome, PpalError):
                raise outcome
        return outcomes

    def lead[T](self, job: Callable[[], T]) -> T:
        """Run `job` on the first rank alone. All ranks get its result or its error."""
        return self.each(lambda: job() if self.leads else None)[0]  # type: ignore[return-value]


@contextmanager
def join() -> Iterator[Ranks]:
    """Join the other ranks that torchrun started, if any: over NCCL with GPUs, and over gloo without."""
    device = "cpu"
    if torch.cuda.is_available():
        local = int(os.environ.get("LOCAL_RANK", 0))
        if local >= torch.cuda.device_count():
            raise PpalError(f"this node has {torch.cuda.device_count()} GPUs, too few for local rank {local}")
        torch.cuda.set_device(local)
        device = f"cuda:{local}"
    if int(os.environ.get("WORLD_SIZE", 1)) == 1:
        yield Ranks(device=device)
        return
    try:
        dist.init_process_group("gloo" if device == "cpu" else "nccl")
        team = Ranks(dist.get_rank(), dist.get_world_size(), device, dist.new_group(backend="gloo", timeout=_PATIENCE))
        yield team
    except RuntimeError as error:
        if isinstance(error, dist.DistError) or "gloo" in str(error).lower():  # gloo raises plain RuntimeErrors
            raise PpalError("lost contact with another rank; run the same command again to resume") from error
        raise
    dist.destroy_process_group()
    # The last reference ends the group's threads. One that outlives the interpreter aborts the process as it exits.
    team._waiting_room = None


def launch[T](job: Callable[..., T], count: int | None, progress: Progress, sharing: int | None = None) -> T:
    """Call `job(progress=...)` as the first of `count` ranks on this machine, starting the others. It calls `join`.

    By default there is a rank for each GPU, or for as many as can share a batch of `sharing` images evenly. Under
    torchrun the ranks exist already.
    """
    count = count or max(n for n in range(1, max(1, torch.cuda.device_count()) + 1) if not (sharing or n) % n)
    if count == 1 or "WORLD_SIZE" in os.environ:
        return job(progress=progress)
    with socket.create_server(("127.0.0.1", 0)) as free:
        team = {"MASTER_ADDR": "127.0.0.1", "MASTER_PORT": str(free.getsockname()[1]), "WORLD_SIZE": str(count)}
    process = multiprocessing.get_context("spawn").Process
    others = [process(target=_follow, args=(job, team | _place(rank))) for rank in range(1, count)]
    for other in others:
        other.start()
    os.environ.update(team | _place(0))
    try:
        return job(progress=progress)
    finally:
        for name in team | _place(0):
            del os.environ[name]
        for other in others:  # each step ends on all ranks together, so they have no work left
            other.kill()
            other.join()


def _place(rank: int) -> dict[str, str]:
    return {"RANK": str(rank), "LOCAL_RANK": str(rank)}


def _follow(job: Callable[..., object], variables: dict[str, str]) -> None:
    def end_with_first_rank(first: Any) -> None:
        first.join()
        os._exit(1)

    os.environ.update(variables)
    threading.Thread(target=end_with_first_rank, args=[multiprocessing.parent_process()], daemon=True).start()
    with suppress(PpalError, KeyboardInterrupt), warnings.catch_warnings(action="ignore"):  # the first rank speaks
        job(progress=Progress())
