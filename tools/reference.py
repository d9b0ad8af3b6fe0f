"""Write docs/reference.md from the docstrings, the strategies' registry and the commands' options."""

import inspect
import re
from annotationlib import Format
from collections.abc import Iterator, Set
from dataclasses import dataclass
from pathlib import Path
from textwrap import dedent
from typing import Any

from typer.main import get_command

import ppal
from ppal.cli import app
from ppal.learners import TASK_COLUMNS
from ppal.learners.addons import _BY_NAME as ADDONS
from ppal.learners.classification.recipes import ModelSection as Classifier
from ppal.learners.pretext.options import OPTIONS
from ppal.learners.segmentation.recipes import ModelSection as Segmenter
from ppal.loop.comparison.statistics import analyse
from ppal.strategies import create, names
from ppal.strategies.disagreement import CommitteeScorer
from ppal.strategies.medoids import MedoidSelector

PAGE = Path(__file__).parents[1] / "docs" / "reference.md"
HEAD = """# Reference

<!-- fmt:off -->

`python tools/reference.py` writes this page from the code. To change it, edit the docstrings.

[Python](#python) · [Strategies](#strategies) · [Training add-ons](#training-add-ons) ·
[Config sections](#config-sections) · [comparison.json](#comparisonjson) · [Commands](#commands)"""
SECTION = re.compile(r"^(Args|Attributes|Returns|Example):\n((?: .*\n|\n)+)", re.M)
# What several strategies share, and where the page describes it.
SHARED = {
    ppal.InstanceScorer: "It is an [`InstanceScorer`](#ppalinstancescorer).",
    MedoidSelector: "It is a [medoid selector](#medoid-selectors).",
    CommitteeScorer: "It trains a [committee](#committees).",
}


@dataclass(frozen=True)
class Docstring:
    """A docstring in Google's style."""

    text: str
    arguments: dict[str, str]
    returns: str
    example: str

    @classmethod
    def of(cls, thing: Any) -> Docstring:
        """Its own, never one that it inherits."""
        whole = inspect.cleandoc(thing.__doc__) + "\n"
        sections = {title: dedent(body).strip() for title, body in SECTION.findall(whole)}
        text = SECTION.sub("", whole)
        listed = sections.get("Args") or sections.get("Attributes", "")
        entries = re.findall(r"^\**(\w+): (.*(?:\n .*)*)", listed, re.M)
        arguments = {name: " ".join(about.split()) for name, about in entries}
        return cls(text.strip(), arguments, sections.get("Returns", ""), sections.get("Example", ""))

    def markdown(self) -> Iterator[str]:
        yield self.text
        yield "\n".join(f"- `{name}`: {about}" for name, about in self.arguments.items())
        if self.returns:
            yield f"**Returns.** {self.returns}"
        if self.example:
            yield f"```pycon\n{self.example}\n```"


def parameters(thing: Any) -> list[inspect.Parameter]:
    """What a caller passes. An exception takes only its message."""
    if inspect.isclass(thing) and issubclass(thing, Exception):
        return []
    found = inspect.signature(thing, annotation_format=Format.STRING).parameters.values()
    return [one for one in found if one.name != "self"]


def written(parameter: inspect.Parameter) -> str:
    """Such as `seed=0`. Sets are sorted, so that the page is the same each time."""
    if isinstance(parameter.default, Set):
        return f"{parameter.name}={sorted(parameter.default)}"
    return str(parameter.replace(annotation=parameter.empty))


def signature(name: str, thing: Any) -> str:
    parts: list[str] = []
    for parameter in parameters(thing):
        if parameter.kind is parameter.KEYWORD_ONLY and "*" not in parts:
            parts.append("*")
        parts.append(written(parameter))
    return f"`{name}({', '.join(parts)})`"


def members(public: Any) -> dict[str, Any]:
    """A class's own public methods and properties that have a docstring."""
    own = {name: getattr(public, name) for name in vars(public) if not name.startswith("_") and hasattr(public, name)}
    return {name: one for name, one in own.items() if (inspect.isroutine(one) or type(one) is property) and one.__doc__}


def python_names() -> Iterator[str]:
    yield "## Python"
    yield " · ".join(f"[{name}](#ppal{name.lower()})" for name in ppal.__all__)
    for name in ppal.__all__:
        public = getattr(ppal, name)
        yield from (f"### ppal.{name}", signature(name, public), *Docstring.of(public).markdown())
        for member_name, member in members(public).items():
            yield f"#### {name}.{member_name}"
            if callable(member):
                yield signature(member_name, member)
            yield from Docstring.of(member).markdown()


def options(kind: type) -> str:
    listed = ", ".join(f"`{written(one)}`" for one in parameters(kind) if one.default is not one.empty)
    return f"Options: {listed}." if listed else ""


def strategies() -> Iterator[str]:
    yield "## Strategies"
    yield "Options go in `al.strategy_options.NAME`. p is an instance's probabilities, h its feature, and H entropy."
    for name in names():
        yield f"### {name}"
        stages = create(name).stages
        if name == "auto":
            chosen = {task: create(name, task=task).selector.name for task in TASK_COLUMNS}
            yield "; ".join(f"[`{one}`](#{one}) for {task}" for task, one in chosen.items()) + "."
        elif len(stages) > 1:
            yield "The chain of " + " and ".join(f"[`{one.name}`](#{one.name})" for one in stages.values()) + "."
        else:
            ((role, stage),) = stages.items()
            reads = ", ".join(f"`{column}`" for column in sorted(stage.needs.columns)) or "nothing"
            facts = [
                f"A {role} that reads {reads}.",
                *(text for kind, text in SHARED.items() if isinstance(stage, kind)),
            ]
            yield from Docstring.of(type(stage)).markdown()
            yield " ".join([*facts, options(type(stage))]).strip()
    yield from ("### Medoid selectors", *Docstring.of(MedoidSelector).markdown())
    yield from ("### Committees", *Docstring.of(CommitteeScorer).markdown())


def addons() -> Iterator[str]:
    yield "## Training add-ons"
    for name, addon in ADDONS.items():
        yield from (f"### Add-on {name}", *Docstring.of(addon).markdown(), options(addon))


def config_sections() -> Iterator[str]:
    yield "## Config sections"
    yield from ("### Classifier", *Docstring.of(Classifier).markdown())
    yield from ("### Segmenter", *Docstring.of(Segmenter).markdown())
    yield "### Pretext options"
    for section in sorted(set(OPTIONS.values()), key=lambda one: (len(one.model_fields), one.__name__)):
        described = Docstring.of(section)
        yield from described.markdown()
        defaults = (f"`{name}={section.model_fields[name].default}`" for name in described.arguments)
        yield f"Defaults: {', '.join(defaults)}."


def commands(command: Any, path: str) -> Iterator[str]:
    if hasattr(command, "commands"):
        for name, inner in command.commands.items():
            yield from commands(inner, f"{path} {name}")
        return
    yield from (f"### {path}", inspect.cleandoc(command.help))
    lines = []
    for one in command.params:
        is_option = one.param_type_name == "option"
        flags = " / ".join([*one.opts, *one.secondary_opts]) if is_option else one.metavar or one.name.upper()
        about = [one.help, "Required." if one.required else ""]
        if one.default is not None and one.default is not False and not one.required:
            about.append(f"Default: {one.default}.")
        value = f" {one.metavar}" if is_option and one.metavar else ""
        lines.append(f"- `{flags}{value}` {' '.join(filter(None, about))}".strip())
    yield "\n".join(lines)


def page() -> str:
    blocks = [HEAD, *python_names(), *strategies(), *addons(), *config_sections()]
    blocks += ["## comparison.json", Docstring.of(analyse).text.partition("\n\n")[2]]
    blocks += ["## Commands", *commands(get_command(app), "ppal")]
    return "\n\n".join(filter(None, blocks)) + "\n"


if __name__ == "__main__":
    PAGE.write_text(page())
