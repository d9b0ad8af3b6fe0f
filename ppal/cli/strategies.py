"""`ppal strategies`."""

import json
from inspect import getdoc
from typing import Annotated

from typer import Option
lazy from rich import box
lazy from rich.table import Column, Table

lazy from ppal.cli.console import console
lazy from ppal.learners import TASK_COLUMNS
lazy from ppal.strategies import create, names, resolve


def strategies(as_json: Annotated[bool, Option("--json", help="Print {name: [tasks]}.")] = False) -> None:
    """List the query strategies."""
    table = Table(
        *(Column(title, no_wrap=True) for title in ("name", "stage", "tasks")), "picks by", box=box.SIMPLE_HEAD
    )
    served = {}
    for name in names():
        served[name] = [
            task
            for task, columns in TASK_COLUMNS.items()
            if all(stage.needs.columns <= columns for stage in create(name, task=task).stages.values())
        ]
        stages = create(name).stages
        role, summary = "chain", "+".join(stage.name for stage in stages.values())
        if name == "auto":
            role, summary = "default", "; ".join(f"{task}: {resolve(name, task)}" for task in TASK_COLUMNS)
        elif len(stages) == 1:
            ((role, stage),) = stages.items()
            summary = (getdoc(stage) or "").partition("\n")[0]
        table.add_row(name, role, " ".join(task[0] if task in served[name] else "-" for task in TASK_COLUMNS), summary)
    if as_json:
        print(json.dumps(served))
    else:
        console.print(table, f"Tasks: {', '.join(f'{task[0]} is {task}' for task in TASK_COLUMNS)}.")
        console.print("Chain any scorer into any selector with +, as in entropy+coreset. random can be either.")
