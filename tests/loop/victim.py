"""Runs of the command line in processes of their own, which a test may kill or starve of disk."""

import multiprocessing
import os
import resource
import signal
import sys
from importlib import import_module

# Each process forks from one that has done the slow imports.
processes = multiprocessing.get_context("forkserver")
processes.set_forkserver_preload(
    ["ppal.loop.experiment", "ppal.learners.detection", "ppal.learners.classification", "ppal.cli", "torch._dynamo"]
)


def start(arguments, log, signal_at=None, largest_file=None):
    """`signal_at` is (module, dotted name, n, signal): the process sends it to itself at the n-th call of that name."""
    process = processes.Process(target=_run, args=([str(part) for part in arguments], log, signal_at, largest_file))
    process.start()
    return process


def finish(*arguments, **options):
    process = start(*arguments, **options)
    process.join(300)
    return process.exitcode


def _run(arguments, log, signal_at, largest_file):
    from ppal.cli import main

    sys.stdout = sys.stderr = log.open("w", buffering=1)
    if largest_file:
        signal.signal(signal.SIGXFSZ, signal.SIG_IGN)
        resource.setrlimit(resource.RLIMIT_FSIZE, (largest_file, largest_file))
    if signal_at:
        module, dotted, calls_left, number = signal_at
        *path, name = dotted.split(".")
        owner = import_module(module)
        for part in path:
            owner = getattr(owner, part)
        original = getattr(owner, name)

        def counted(*args, **kwargs):
            nonlocal calls_left
            calls_left -= 1
            if calls_left == 0:
                os.kill(os.getpid(), number)
            return original(*args, **kwargs)

        setattr(owner, name, counted)
    main(arguments)
