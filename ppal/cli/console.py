"""Progress and results in the terminal."""

import os
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from typing import Any

from rich import progress as bars
from rich.console import Console

from ppal.progress import Progress
lazy from ppal.report import tables

# Names from users' files are printed as they are, never read as markup. Under torchrun, the first rank speaks.
console = Console(markup=False, highlight=False, emoji=False, quiet=os.environ.get("RANK", "0") != "0")


class Bars(Progress):
    """With `aside`, on the standard error stream, which leaves the output to a command's JSON."""

    def __init__(self, aside: bool = False) -> None:
        self._console = Console(markup=False, highlight=False, emoji=False, stderr=True) if aside else console

    def note(self, message: str) -> None:
        self._console.print(message, soft_wrap=True)

    @contextmanager
    def task(self, description: str, total: int) -> Iterator[Callable[[int], None]]:
        columns = (
            bars.TextColumn("  {task.description:<21}", markup=False),
            bars.BarColumn(28),
            bars.MofNCompleteColumn(),
            bars.TimeRemainingColumn(elapsed_when_finished=True),
        )
        # Data loaders fork while a bar is up, and must not inherit streams that lead into its lock.
        with bars.Progress(*columns, console=self._console, redirect_stdout=False, redirect_stderr=False) as display:
            task = display.add_task(description, total=total)
            yield lambda done: display.update(task, completed=done)


def print_comparison(summary: Mapping[str, Any]) -> None:
    if summary["strategies"]:
        table = tables.for_terminal(tables.comparison_sheet(summary))
        if not console.is_terminal:  # a log file has no edge to wrap at
            table.width = console.measure(table, options=console.options.update_width(200)).maximum
        console.print(table, crop=False)
        console.print(tables.comparison_key(summary), style="dim")
    for line in (*tables.verdicts(summary), *tables.missing_runs(summary)):
        console.print(line, soft_wrap=True)
