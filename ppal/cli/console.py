"""Progress in the terminal."""

import os
from collections.abc import Callable, Iterator
from contextlib import contextmanager

from rich import progress as bars
from rich.console import Console

from ppal.progress import Progress

# Names from users' files are printed as they are, never read as markup. Under torchrun, the first rank speaks.
console = Console(markup=False, highlight=False, emoji=False, quiet=os.environ.get("RANK", "0") != "0")


class Bars(Progress):
    def note(self, message: str) -> None:
        console.print(message, soft_wrap=True)

    @contextmanager
    def task(self, description: str, total: int) -> Iterator[Callable[[int], None]]:
        columns = (
            bars.TextColumn("  {task.description:<21}", markup=False),
            bars.BarColumn(28),
            bars.MofNCompleteColumn(),
            bars.TimeRemainingColumn(elapsed_when_finished=True),
        )
        # Data loaders fork while a bar is up, and must not inherit streams that lead into its lock.
        with bars.Progress(*columns, console=console, redirect_stdout=False, redirect_stderr=False) as display:
            task = display.add_task(description, total=total)
            yield lambda done: display.update(task, completed=done)
