"""Getting the runs of comparisons done: all are checked, and then they start seed by seed."""

import os
from collections.abc import Iterator, Sequence
from contextlib import ExitStack, suppress
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import Any

import torch

from ppal.errors import PpalError
from ppal.loop.comparison.layout import BASELINE, Comparison, run_folder
from ppal.loop.comparison.runs import Checked, check, make
from ppal.loop.comparison.summary import Record, read_results
from ppal.loop.folder import locked
from ppal.loop.ledger import FORMAT_VERSION, LEDGER_FILE, RESULTS_FILE, Ledger
from ppal.loop.workers import Job, Workers, environments
from ppal.progress import Progress


@dataclass(frozen=True)
class _Step:
    """A run, or only its first round, which the other strategies of that seed wait for."""

    record: Record
    label: str
    seed: int
    whole: bool


def compare(
    *comparisons: Comparison, jobs: int | None = None, progress: Progress | None = None
) -> list[dict[str, Any]]:
    """Make the runs that are missing, and return each comparison's summary. It lists any run that failed.

    `jobs` runs go at once, by default one a GPU. With one, they run in this process.
    """
    if int(os.environ.get("WORLD_SIZE", 1)) > 1:
        raise PpalError("a comparison gives each run one GPU by itself; start it without torchrun")
    if jobs is not None and jobs < 1:
        raise PpalError(f"--jobs must be at least 1, not {jobs}")
    for comparison in comparisons:
        if (comparison.folder / LEDGER_FILE).exists():
            raise PpalError(f"{comparison.folder} holds a single run or a project; choose another --work-dir")
    progress, gpus = progress or Progress(), torch.cuda.device_count()
    jobs = min(jobs or gpus or 1, sum(len(one.labels) * len(one.seeds) for one in comparisons))
    settings = environments(jobs, gpus, torch.get_num_threads()) if jobs > 1 else []
    with ExitStack() as locks, Workers(settings) as workers:
        checks = _check(comparisons, workers, progress)
        for comparison in comparisons:
            locks.enter_context(locked(comparison.folder))
        records = [Record(comparison.folder, comparison.metric) for comparison in comparisons]
        steps: dict[Job, _Step] = {}
        for at in range(max(len(comparison.seeds) for comparison in comparisons)):
            for comparison, checked, record in zip(comparisons, checks, records, strict=True):
                for seed in comparison.seeds[at : at + 1]:
                    steps.update(_plan_seed(comparison, checked, record, seed, Progress() if settings else progress))
        for record in records:
            _set_aside_unmended(record)
            record.publish()
        left = sum(step.whole for step in steps.values())
        progress.note(f"Runs to make: {left}, {jobs} at a time")
        for job, result in workers.run(list(steps)):
            if (step := steps[job]).whole:  # a first round that failed is tried again, and fails, as part of its run
                left -= 1
                progress.note(f"{_record(step, result)} ({left} left)")
        return [record.publish() for record in records]


def _check(comparisons: Sequence[Comparison], workers: Workers, progress: Progress) -> list[dict[str, Checked]]:
    """Check one run of each strategy: one that has begun, if any has, since that shows a changed config.

    Runs in an earlier format are all checked, which upgrades them.
    """
    jobs: dict[Job, tuple[int, str]] = {}
    for index, comparison in enumerate(comparisons):
        for label in comparison.labels:
            begun = (path.parent.name[5:] for path in (comparison.folder / label).glob(f"seed-*/{RESULTS_FILE}"))
            first, *rest = sorted(int(name) for name in begun if name.isdecimal()) or comparison.seeds[:1]
            for seed in (first, *(seed for seed in rest if _is_old(run_folder(comparison.folder, label, seed)))):
                jobs[Job(partial(check, comparison, label, seed))] = index, label
    progress.note("Checking the data, the config and the strategies")
    results = dict(workers.run(list(jobs)))
    checks: list[dict[str, Any]] = [{} for _ in comparisons]
    for job, (index, label) in jobs.items():
        if isinstance(results[job], PpalError):  # random comes first, and its faults are those of all
            raise PpalError(f"{label}: {results[job]}") if checks[index] else results[job]
        checks[index][label] = results[job]
    for note in dict.fromkeys(note for checked in results.values() for note in checked.notes):
        progress.note(note)
    return checks


def _is_old(folder: Path) -> bool:
    with suppress(PpalError):  # a damaged ledger fails its own run alone
        return (folder / LEDGER_FILE).exists() and Ledger(folder).version() < FORMAT_VERSION
    return False


def _set_aside_unmended(record: Record) -> None:
    """Once the hold-out is mended, a strategy that was not asked for has its scores on other images than the rest."""
    if old := [key for key in record.finished if _is_old(run_folder(record.folder, *key))]:
        ledgers = (Ledger(path.parent) for path in (record.folder / BASELINE).glob(f"seed-*/{LEDGER_FILE}"))
        if any(ledger.setup().get("split", {}).get("mended") for ledger in ledgers):
            for key in old:
                record.note(key, "waiting")


def _plan_seed(
    comparison: Comparison, checks: dict[str, Checked], record: Record, seed: int, progress: Progress
) -> Iterator[tuple[Job, _Step]]:

    def step(label: str, after: Job | None, whole: bool) -> tuple[Job, _Step]:
        call = partial(make, comparison, label, seed, {} if whole else {"al.rounds": 0}, progress)
        return Job(call, after), _Step(record, label, seed, whole)

    done = {label: len(read_results(comparison.folder, label, seed)["rounds"]) for label in checks}
    missing = [label for label in checks if done[label] <= checks[label].rounds]
    for label in checks:
        record.note((label, seed), "waiting" if label in missing else "finished")
    first_rounds: dict[str, Job] = {}
    for label in sorted(missing, key=lambda label: -len(checks[label].first_files)):  # one that writes what all need
        alike = [other for other in checks if checks[other].recipe == checks[label].recipe]
        first = [run_folder(comparison.folder, other, seed) / "round-0" for other in alike]
        files = checks[label].first_files
        trained = done[label] or any(all((folder / name).exists() for name in files) for folder in first)
        if label not in first_rounds and not trained and len(set(alike) & set(missing)) > 1:
            job, planned = step(label, None, whole=False)
            first_rounds |= dict.fromkeys(alike, job)
            yield job, planned
    yield from (step(label, first_rounds.get(label), whole=True) for label in missing)


def _record(step: _Step, result: PpalError | None) -> str:
    """Bring the summary up to a run's end, and word it."""
    record, key = step.record, (step.label, step.seed)
    record.note(key, "failed" if result else "finished", str(result) if result else None)
    metric = record.publish()["metric"]
    outcome = f"failed: {result}" if result else f"{metric} {record.finished[key]['rounds'][-1]['metrics'][metric]:.3f}"
    return f"{run_folder(record.folder, *key)}: {outcome}"
