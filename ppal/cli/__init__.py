"""The command line: parse, call the library, print. Slow imports wait inside the commands."""

import io
import logging
import os
import sys
import warnings
from collections.abc import Sequence

import typer

from ppal.cli import compare, data, demo, doctor, options, project, report, run, select, strategies
from ppal.errors import PpalError

app = typer.Typer(
    help="Decide which images are worth labelling.",
    no_args_is_help=True,
    add_completion=False,
    pretty_exceptions_enable=False,
    context_settings={"help_option_names": ["-h", "--help"]},
)
for command in (
    demo.demo,
    run.run,
    compare.compare,
    report.report,
    select.select,
    strategies.strategies,
    doctor.doctor,
):
    app.command()(command)
app.add_typer(project.app, name="project")
app.add_typer(data.app, name="data")


def main(arguments: Sequence[str] | None = None) -> None:
    """Run a command. The user's errors take one line; PPAL_DEBUG=1 shows their tracebacks, and libraries' warnings."""
    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(errors="backslashreplace")  # names in any script, on a terminal in any encoding
    debug = bool(os.environ.get("PPAL_DEBUG"))
    if not debug:
        for libraries in ("mmcv", "mmdet", "mmengine", "torch"):
            warnings.filterwarnings("ignore", module=libraries)
        logging.raiseExceptions = False  # on a full disk, each log line would print a traceback
    try:
        app(options.spread_options(sys.argv[1:] if arguments is None else arguments), prog_name="ppal")
    except (PpalError, OSError) as error:
        if debug:
            raise
        # An error from a data loader's worker arrives with that process's traceback in its text.
        print(f"ppal: error: {str(error).rpartition('PpalError: ')[2].strip()}", file=sys.stderr)
        sys.exit(1)
