"""`ppal project`."""

import typer

app = typer.Typer(help="Label a folder of raw images, batch after batch.", no_args_is_help=True)
