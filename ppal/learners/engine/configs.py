"""Reading and writing MMEngine configs, and walking them."""

import math
import re
import sys
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from importlib.util import find_spec
from keyword import iskeyword
from pathlib import Path, PurePath
from typing import Any

import numpy as np
from mmengine.config import Config, DictAction

from ppal.errors import PpalError, explained

_PACKAGE = Path(__file__).parents[2]
SHIPPED = _PACKAGE / "configs" if (_PACKAGE / "configs").is_dir() else _PACKAGE.parent / "configs"
"""`configs/`: inside the package when installed, and beside it in a checkout."""

_LINE_LENGTH = 100


def locate(name: str) -> Path:
    """The file that a path, `ppal::quick/atss.py` or `mmdet::atss/atss_r50_fpn_1x_coco.py` stands for."""
    package, separator, inner = name.partition("::")
    if not separator:
        return Path(name).expanduser()
    if package == "ppal":
        return SHIPPED / inner
    spec = find_spec(package)
    if spec is None or spec.origin is None:
        raise PpalError(f"{name}: the package {package} is not installed")
    return Path(spec.origin).parent / ".mim" / "configs" / inner


def _base_path(base: str, child: str) -> tuple[str, str | None]:
    """Replaces `Config._get_cfg_path`, so that a `_base_` is found as `locate` finds it, `ppal::` included."""
    return str(locate(base) if "::" in base else Path(child).parent / base), None


@contextmanager
def users_modules() -> Iterator[None]:
    """Around a command: `read_config` adds the folders of the user's modules to `sys.path`, and this takes them out."""
    before = list(sys.path)
    try:
        yield
    finally:
        sys.path[:] = before


def read_config(name: str) -> Config:
    """Read a config. Its `custom_imports` wait for `finish`, and may lie beside it or in the current folder."""
    path = locate(name)
    if not path.is_file():
        raise PpalError(f"{name}: no such config file")
    sys.path += [folder for folder in (str(path.resolve().parent), str(Path.cwd())) if folder not in sys.path]
    stock, Config._get_cfg_path = vars(Config)["_get_cfg_path"], staticmethod(_base_path)
    try:
        with explained(f"cannot read the config {name}"):
            return Config.fromfile(path, import_custom_modules=False)
    finally:
        Config._get_cfg_path = stock


def config_text(config: Config) -> str:
    r"""A config file that stock MMEngine reads back equal, whatever its strings hold.

    MMEngine's own `pretty_text` leaves `{{ ... }}` for the reader to fill in, and does not escape the keys of dicts.
    Here the second of two braces is written as `\x7b`. Keys are sorted. Paths and classes become strings.

    >>> print(config_text(Config({"al": {"budget": 20, "classes": ["{{ fileBasename }}"]}})), end="")
    al = dict(budget=20, classes=['{\x7b fileBasename }}'])
    """
    lines = []
    for key, value in sorted(config.to_dict().items()):
        target = key if _is_name(key) else f"globals()[{_literal(key)}]"
        lines.append(_source(f"{target} = ", value, "") + "\n")
    return "".join(lines)


def _source(start: str, value: Any, indent: str) -> str:
    """`start` and then `value` as Python: on one line if it fits, or else with a line for each item."""
    if isinstance(value, np.ndarray | np.generic):
        value = value.tolist()
    if isinstance(value, dict):
        keys = sorted(value, key=str)
        named = all(map(_is_name, keys))
        opening, closing = ("dict(", ")") if named else ("{", "}")
        items = [(f"{key}=" if named else f"{_literal(key)}: ", value[key]) for key in keys]
    elif isinstance(value, list | tuple):
        opening, closing = "[]" if isinstance(value, list) else "()"
        items = [("", item) for item in value]
    else:
        return start + _literal(value)
    inner = indent + "    "
    parts = [_source(key, item, inner) for key, item in items]
    comma = "," if isinstance(value, tuple) and len(value) == 1 else ""
    line = start + opening + ", ".join(parts) + comma + closing
    if len(indent + line) < _LINE_LENGTH and "\n" not in line:
        return line
    return start + opening + "".join(f"\n{inner}{part}," for part in parts) + f"\n{indent}{closing}"


def _literal(value: Any) -> str:
    if isinstance(value, float) and not math.isfinite(value):
        return f"float('{value}')"
    if isinstance(value, str | PurePath):
        value = str(value)  # a subclass, such as a StrEnum, has a repr of its own
    elif isinstance(value, type):
        value = f"{value.__module__}.{value.__qualname__}"  # MMEngine's registries import such a name
    return re.sub(r"(?<=\{)\{", r"\\x7b", repr(value))


def _is_name(key: Any) -> bool:
    """Whether `key` can stand before `=`. Python would change some letters outside ASCII there."""
    return isinstance(key, str) and key.isascii() and key.isidentifier() and not iskeyword(key) and key != "__debug__"


def custom_imports(*configs: Config) -> dict[str, list[str]]:
    """A `custom_imports` section with the modules of all `configs`."""
    named = (config.get("custom_imports", {}).get("imports", []) for config in configs)
    return {"imports": list(dict.fromkeys(m for some in named for m in ([some] if isinstance(some, str) else some)))}


def builds_model(config: Config) -> bool:
    """False for a config that holds settings alone."""
    return "type" in config.get("model", {})


def on_top_of(recipe: Config, own: Config) -> Config:
    with explained("cannot lay the config over the recipe"):
        recipe.merge_from_dict({**dict(own.items()), "custom_imports": custom_imports(recipe, own)})
    return recipe


def with_options(config: Config, options: Mapping[str, Any]) -> Config:
    with explained("cannot apply the options"):
        config.merge_from_dict(dict(options))
    return config


def import_custom_modules(config: Config) -> Config:
    for module in custom_imports(config)["imports"]:
        with explained(f"cannot import {module}, named in custom_imports"):
            __import__(module)
    return config


def finish(config: Config, options: Mapping[str, Any]) -> Config:
    """Apply the overrides, import the user's modules, and check that the config can train.

    A task's package calls this, so its repairs are in place before a user's module imports its libraries.
    """
    import_custom_modules(with_options(config, options))
    for key in ("model", "train_dataloader", "train_cfg", "optim_wrapper"):
        if not config.get(key):
            raise PpalError(f"not a training config: it has no {key}")
    return config


def parse_options(options: Sequence[str]) -> dict[str, Any]:
    """`key=value` pairs, with values read as MMDetection's tools read them."""
    parsed = {}
    for option in options:
        key, equals, text = option.partition("=")
        if not (key and equals):
            raise PpalError(f"--cfg-options takes key=value, not {option!r}")
        with explained(f"cannot read the option {option}"):
            value = DictAction._parse_iterable(text)
        parsed[key] = text.strip("'\"") if isinstance(value, str) else value  # that parser drops a path's spaces
    return parsed


def nodes(value: Any) -> Iterator[dict[str, Any]]:
    """Every dict within `value`, outermost first."""
    if isinstance(value, dict):
        yield value
        value = list(value.values())
    if isinstance(value, list | tuple):
        for item in value:
            yield from nodes(item)


def type_name(node: dict[str, Any]) -> str:
    """The class that a config's dict builds, without its scope. Pure-Python configs hold the class itself."""
    kind = node.get("type", "")
    return getattr(kind, "__name__", str(kind)).rpartition(".")[2]


def flatten(value: Any, key: str = "") -> dict[str, str]:
    """Each setting's text under its dotted key, as `--cfg-options` would name it."""
    if isinstance(value, list | tuple):
        value = dict(enumerate(value)) if any(isinstance(item, dict) for item in value) else list(value)
    if not (isinstance(value, dict) and value):
        return {key: str(value)}
    return {k: v for name, item in value.items() for k, v in flatten(item, f"{key}.{name}".lstrip(".")).items()}
