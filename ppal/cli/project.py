"""`ppal project`."""

import json
from pathlib import Path
from typing import Annotated

import typer
from typer import Argument, Option

from ppal.cli import select as shared
from ppal.defaults import MIN_SCORE
from ppal.errors import PpalError
lazy from ppal.api.project import Intake, Project
lazy from ppal.cli.console import Bars, console
lazy from ppal.learners.engine.configs import parse_options
lazy from ppal.report.status import label_lines, status_tables

app = typer.Typer(help="Label a folder of raw images, batch after batch.", no_args_is_help=True)

Folder = Annotated[Path, Argument(metavar="PROJECT", help="The project's folder.")]
Url = Annotated[str | None, Option(help="The Label Studio server. Default: the last one pushed to.")]
ProjectId = Annotated[int | None, Option(help="A project on that server. Default: the one that the first push made.")]
InitialStrategy = Annotated[str | None, Option(metavar="NAME", help="How to pick with no model. Default: random.")]
Reviewed = Annotated[bool, Option("--reviewed", help="Every image was looked at: take untouched pre-annotations too.")]
AsJson = Annotated[bool, Option("--json", help="Print one JSON object.")]
Chosen = Annotated[
    list[str] | None, Argument(metavar="[IMAGE]...", help="Names in the image folder, or paths. Default: all.")
]
Replace = Annotated[
    bool | None,
    Option("--replace/--keep", help="Let these answers replace all others; or keep each label that is in doubt."),
]


@app.command()
def init(
    folder: Folder,
    images: shared.Images,
    classes: shared.Classes = None,
    task: Annotated[str | None, Option(help="detection (default) or classification.")] = None,
    config: Annotated[str | None, Option(metavar="FILE", help="The training recipe. Default: a quick one.")] = None,
    detector: shared.Detector = None,
    checkpoint: shared.Checkpoint = None,
    model: Annotated[str | None, Option(help="For classification: a timm model.")] = None,
    frozen: Annotated[bool, Option("--frozen", help="For classification: train a head on cached embeddings.")] = False,
    labelled: shared.Labelled = None,
    val_data: Annotated[
        Path | None, Option(metavar="PATH", help="A fixed validation set. Default: --labelled's own.")
    ] = None,
    holdout: Annotated[
        float | None, Option(help="With no validation set: the share of the labels to score models on. Default: 0.2.")
    ] = None,
    strategy: shared.Strategy = None,
    initial_strategy: InitialStrategy = None,
    flip: Annotated[bool | None, Option("--flip/--no-flip", help="Mirror images in training.")] = None,
    seed: shared.Seed = None,
    cfg_options: shared.CfgOptions = None,
) -> None:
    """Make a project for a folder of images."""
    made = Project.create(
        folder,
        images,
        classes,
        task=task,
        config=config,
        detector=detector,
        checkpoint=checkpoint,
        model=model,
        frozen=frozen,
        labelled=labelled,
        val_data=val_data,
        holdout=holdout,
        strategy=strategy,
        initial_strategy=initial_strategy,
        flip=flip,
        seed=seed,
        options=parse_options(cfg_options or []),
        progress=Bars(),
    )
    about = f"{made.task} of {len(made.classes())} classes"
    console.print(f"A project for {about} is in {folder}. `ppal project next` picks a batch.", soft_wrap=True)


@app.command("next")
def next_(
    folder: Folder,
    budget: Annotated[
        str | None, Option(help="The size of the batch: 100, 2% or 500boxes. Default: al.budget.")
    ] = None,
    predictions: Annotated[
        Path | None,
        Option(metavar="PATH", help="In place of training: COCO results, a folder of YOLO files, or shards."),
    ] = None,
    index: Annotated[
        Path | None, Option(metavar="FILE", help="A COCO file that explains the predictions' ids.")
    ] = None,
    add_classes: Annotated[str | None, Option(metavar="a,b", help="New classes, from this batch on.")] = None,
    strategy: shared.Strategy = None,
    initial_strategy: InitialStrategy = None,
    min_score: shared.MinScore = MIN_SCORE,
    processes: shared.Processes = None,
) -> None:
    """Train if new labels have come, then pick a batch and write it out for Label Studio and CVAT."""
    made = _open(folder).next(
        budget,
        predictions=predictions,
        index=index,
        add_classes=add_classes,
        strategy=strategy,
        initial_strategy=initial_strategy,
        min_score=min_score,
        processes=processes,
    )
    if made:
        shared.show_batch(made.batch, made.folder)


@app.command()
def train(
    folder: Folder,
    everything: Annotated[bool, Option("--all", help="Use the held-out labels too, for a last model.")] = False,
    processes: shared.Processes = None,
) -> None:
    """Train on the labels that have come, and pick nothing."""
    _open(folder).train(everything=everything, processes=processes)
    status(folder)


@app.command("import")
def import_(
    folder: Folder,
    file: Annotated[Path, Argument(help="Label Studio's or CVAT's export, or labels in any format; a zip will do.")],
    reviewed: Reviewed = False,
    replace: Replace = None,
    dry_run: Annotated[bool, Option("--dry-run", help="Only tell what the import would do.")] = False,
) -> None:
    """Take in a batch's answers, or labels for images in the pool or elsewhere. It works while a model trains."""
    _show_intake(_open(folder).import_answers(file, reviewed=reviewed, replace=replace, dry_run=dry_run))
    if dry_run:
        console.print("This was a dry run: nothing has changed.")


@app.command()
def push(folder: Folder, url: Url = None, project_id: ProjectId = None) -> None:
    """Send the waiting batches to a Label Studio server. The token is read from LABEL_STUDIO_API_KEY."""
    address, names = _open(folder).push(url, project_id=project_id)
    console.print(f"At {address}: {', '.join(names)}", soft_wrap=True)


@app.command()
def pull(
    folder: Folder, url: Url = None, project_id: ProjectId = None, reviewed: Reviewed = False, replace: Replace = None
) -> None:
    """Take in the labels that are on the Label Studio server."""
    _show_intake(_open(folder).pull(url, project_id=project_id, reviewed=reviewed, replace=replace))


@app.command()
def status(folder: Folder, as_json: AsJson = False) -> None:
    """Count the images in each state, and say whether more labelling still pays."""
    standing = Project(folder, Bars(aside=as_json)).status()
    if as_json:
        print(json.dumps(standing))
    else:
        console.print(*status_tables(standing), sep="\n")


@app.command()
def export(
    folder: Folder,
    out: Annotated[Path, Argument(help="A new folder.")],
    label_format: Annotated[str, Option("--format", help="coco, yolo or voc.")] = "coco",
) -> None:
    """Write the images with their labels, and the last model as a config and a checkpoint for stock MMDetection."""
    console.print("Written:", *map(str, _open(folder).export(out, label_format)), sep="\n  ", soft_wrap=True)


@app.command()
def classes(
    folder: Folder,
    rename: Annotated[
        list[str] | None, Option(metavar="OLD=NEW", help="Onto another class, this merges the two.")
    ] = None,
    drop: Annotated[list[str] | None, Option(metavar="NAME", help="Stop using a class and its boxes.")] = None,
) -> None:
    """List the classes, or rename, merge and drop some. Answers may still come under the old names; `undo` works."""
    project, renames = _open(folder), dict[str, str]()
    for text in rename or ():
        old = max(
            (name for name in project.classes() if text.startswith(f"{name}=")), key=len, default=text.partition("=")[0]
        )
        if "=" not in text or old in renames:
            raise PpalError(f"--rename takes OLD=NEW, once for each class, not {text!r}")
        renames[old] = text[len(old) + 1 :]
    console.print(*project.classes(renames, drop), sep="\n", soft_wrap=True)


@app.command()
def review(
    folder: Folder,
    images: Chosen = None,
    class_name: Annotated[str | None, Option("--class", metavar="NAME", help="Only images with this class.")] = None,
    batch: Annotated[str | None, Option(metavar="NAME", help="Only this batch's images.")] = None,
    disputed: Annotated[bool, Option("--disputed", help="Only images on which annotators disagree.")] = False,
) -> None:
    """Send labelled images back as a batch, with their labels as pre-annotations. Its answers are corrections."""
    made = _open(folder).review(images, class_name=class_name, batch=batch, disputed=disputed)
    shared.show_batch(made.batch, made.folder)


@app.command()
def labels(folder: Folder, images: Chosen = None, as_json: AsJson = False) -> None:
    """Tell who gave each label, when and how. Images that are named are shown with their history."""
    report = Project(folder, Bars(aside=as_json)).labels(images)
    if as_json:
        print(json.dumps(report))
    else:
        console.print(*label_lines(report, with_history=bool(images)), sep="\n", soft_wrap=True)


@app.command()
def release(folder: Folder, batch: Annotated[str, Argument(help="Such as batch-002.")]) -> None:
    """Put a batch's unanswered and skipped images back in the pool."""
    console.print(f"{_open(folder).release(batch):,} images are back in the pool.")


@app.command()
def undo(folder: Folder) -> None:
    """Take back the last import, settlement or change of classes. Run it again for the one before."""
    what, images = _open(folder).undo()
    console.print(f"Took back {what}: {images:,} images are as they were before it.", soft_wrap=True)


@app.command()
def settle(
    folder: Folder,
    keep: Annotated[str, Option(metavar="WHO", help="An annotator as `status` names them, such as 'user 3'.")],
    images: Annotated[list[str] | None, Argument(help="Default: all that are disputed.")] = None,
) -> None:
    """Choose whose answer counts where annotators disagree."""
    console.print(f"{_open(folder).settle(keep, images):,} images are settled.")


@app.command()
def relink(
    folder: Folder,
    images: Annotated[Path | None, Option(metavar="DIR", help="The image folder's new place.")] = None,
    labelled: Annotated[Path | None, Option(metavar="DIR", help="The new place of the labelled data's images.")] = None,
) -> None:
    """Say where the images have moved to."""
    _open(folder).relink(images, labelled)


def _open(folder: Path) -> Project:
    return Project(folder, Bars())


def _show_intake(intake: Intake) -> None:
    for note in intake.notes:
        console.print(f"note: {note}", soft_wrap=True)
    console.print(", ".join(f"{count:,} {outcome}" for outcome, count in intake.tally.items()) or "No answers yet.")
    if intake.new_classes:
        console.print(f"New classes: {', '.join(intake.new_classes)}", soft_wrap=True)
