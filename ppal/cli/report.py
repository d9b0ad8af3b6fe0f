"""`ppal report`."""

from pathlib import Path
from typing import Annotated

from typer import Argument, Option

from ppal.errors import PpalError
lazy from ppal.cli.console import console, print_comparison
lazy from ppal.loop.comparison.layout import SUMMARY_FILE, run_folder
lazy from ppal.loop.comparison.summary import Record
lazy from ppal.loop.ledger import LEDGER_FILE
lazy from ppal.loop.outcome import open_run
lazy from ppal.project.folder import PROJECT_FILE
lazy from ppal.project.survey import open_outcome
lazy from ppal.report import page


def report(
    folder: Annotated[Path, Argument(metavar="DIR", help="The folder of a run, a comparison or a project.")],
    out: Annotated[Path | None, Option(metavar="DIR", help="Where the files go. Default: DIR/report.")] = None,
    metric: Annotated[str | None, Option(help="For a comparison: what to compare, such as AP50.")] = None,
) -> None:
    """Write one self-contained HTML page, with CSV files and figures beside it."""
    folder = folder.expanduser()
    title, out = folder.resolve().name, (out or folder / "report").expanduser()
    if (folder / SUMMARY_FILE).is_file():
        record = Record(folder, metric)
        summary = record.summary()
        print_comparison(summary)
        first_seeds = {label: one["seeds"][0] for label, one in summary["strategies"].items()}
        opened = ((key, open_run(run_folder(folder, *key))) for key in first_seeds.items())
        written = page.write_comparison(title, summary, record.finished, opened, out)
    elif metric:
        raise PpalError(f"--metric is for a comparison, and {folder} holds no {SUMMARY_FILE}")
    elif (folder / PROJECT_FILE).is_file():
        written = page.write_run(title, "Labelling project", open_outcome(folder), out)
    elif (folder / LEDGER_FILE).is_file():
        written = page.write_run(title, "Run", open_run(folder), out)
    else:
        raise PpalError(f"{folder} is not the folder of a run, a comparison or a project")
    console.print(f"Page: {written}\nCSV files and figures lie beside it.", soft_wrap=True)
