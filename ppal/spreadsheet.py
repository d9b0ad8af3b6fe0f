"""Users' text in the cells of a CSV file."""

from typing import Any

_FORMULA_STARTS = tuple("=+-@＝＋－＠")


def as_text(cell: Any) -> Any:
    """Text that a spreadsheet would take for a formula gains a leading apostrophe. Other values stay as they are."""
    risky = isinstance(cell, str) and (cell.lstrip().startswith(_FORMULA_STARTS) or cell.startswith(("\t", "\r", "\n")))
    return f"'{cell}" if risky else cell
