"""A project's status for the terminal."""

from collections.abc import Iterator, Mapping
from typing import Any

from rich import box
from rich.console import RenderableType
from rich.table import Table
from rich.text import Text

from ppal.errors import some


def counted(counts: Mapping[str, int]) -> str:
    return ", ".join(f"{count:,} {state}" for state, count in counts.items() if count)


def label_lines(report: Mapping[str, Any], with_history: bool) -> Iterator[str]:
    def told(answer: Mapping[str, Any]) -> str:
        what = counted(answer["classes"]) or ("no object" if answer["state"] == "labelled" else answer["state"])
        return f"{what} ({', '.join(filter(None, (answer['origin'], answer['by'], answer['time'])))})"

    if not report:
        yield "No image has an answer yet."
    for name, image in report.items():
        yield f"{name}: {told(image['label']) if image['label'] else image['state']}"
        for step in image["history"] if with_history else ():
            change = " ".join(filter(None, (step["time"], step["change"], "(undone)" if step["undone"] else "")))
            yield f"  {change}: {'; '.join(map(told, step['answers'])) or 'no answer'}"


def status_tables(status: Mapping[str, Any]) -> Iterator[RenderableType]:
    yield Text(f"Images: {counted(status['images'])}")
    yield Text(f"Labels: {status['held_out']:,} images held out, {status['untrained']:,} not yet trained on")
    yield Text(f"Classes: {', '.join(f'{name} {count:,}' for name, count in status['classes'].items())}")
    if status["unreadable"]:
        yield Text(f"Unreadable: {some(status['unreadable'])}")
    if status["set_aside"]:
        yield Text(f"Labels set aside, since these files changed after they were sent: {some(status['set_aside'])}")
    for name, answers in list(status["disputed"].items())[:10]:
        told = (f"{who}: {counted(boxes) or 'no object'}" for who, boxes in answers.items())
        yield Text(f"Disputed: {name} ({'; '.join(told)})")
    for name, states in status["batches"].items():
        yield Text(f"{name}: {counted(states) or 'released'}")
    if rounds := status["rounds"]:
        metrics = list(rounds[-1]["metrics"])[:2]
        table = Table("round", "images", "boxes", *(f"held-out {name}" for name in metrics), box=box.SIMPLE_HEAD)
        for number, one in enumerate(rounds):
            scores = (f"{one['metrics'][name]:.3f}" if name in one["metrics"] else "-" for name in metrics)
            table.add_row(str(number), f"{one['images']:,}", f"{one['boxes']:,}", *scores)
        yield table
    yield from map(Text, [*status["notes"], status["advice"]])
