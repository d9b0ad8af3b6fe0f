"""Which model a project's next command works with: the last one, or one that it must train first."""

import shutil
from dataclasses import dataclass

import numpy as np
from mmengine.config import Config

from ppal.datasets import Dataset, Images
from ppal.learners import registry
from ppal.learners.plugs import Untrained
from ppal.learners.pretrained.cache import fingerprint
from ppal.learners.protocol import SNAPSHOT_FILE
from ppal.loop.open_set import only_classes
from ppal.loop.settings import Settings
from ppal.loop.state import State
from ppal.progress import Progress
from ppal.project.fingerprints import label_prints, unseen_changes
from ppal.project.folder import Project
from ppal.project.holdout import EVALUATED
from ppal.project.ledger import Training
from ppal.project.recipes import recipe_of, recipe_print
from ppal.project.survey import Survey
from ppal.strategies import Strategy

_WITH_HELD_OUT = "+held out "  # marks the recipe of a model that was trained on everything


@dataclass(frozen=True)
class Plan:
    """The model is round `number`'s, and has `classes`. With no model, they are ()."""

    state: State
    held: Dataset
    number: int
    classes: tuple[str, ...]
    trains: bool
    first_round: int  # the models before it have other classes, or have seen images that are held out now
    whole_pool: int  # the distinct images in the folder, labelled or not
    images: Images  # all files that saved predictions may name
    unreadable: list[str]


def plan_training(
    project: Project, config: Config, settings: Settings, strategy: Strategy, everything: bool, progress: Progress
) -> Plan:
    ledger, survey = project.ledger, Survey.take(project, progress)
    survey.report(progress)
    if survey.scan.images:
        project.link(project.root, survey.scan.images.names[0])
    (train, held), recipe = survey.labels(), recipe_print(config, settings.addons, project.folder)
    if everything and len(held):
        recipe += _WITH_HELD_OUT + fingerprint(sorted(held.fingerprints().values()))
        train, held = Dataset.concat([train, held]), held.take(held.counts[:0])
    finished, given = ledger.trainings(), tuple(project.description.checkpoint_classes or ())
    number = len(finished)

    if settings.predictions or registry.family_of(train.task, config) is Untrained:
        trains, classes = False, train.classes
    else:
        stale = _is_stale(project, survey, train, recipe, strategy) or (_WITH_HELD_OUT in recipe and not finished)
        trains = stale and not train.ignored.all()
        classes = train.classes if trains else finished[-1] if finished else given
    if trains:
        labels = label_prints(survey.standings)
        images = len(train) + len(survey.images("unknown"))
        if ledger.training(number) != (wanted := Training(classes, recipe, labels, images, len(train.labels))):
            shutil.rmtree(project.folder / f"round-{number}", ignore_errors=True)  # it was begun with something else
            ledger.begin_training(number, wanted)
    state = survey.state(only_classes(train, classes) if classes and classes != train.classes else train)
    files = survey.scan.images.take(train.counts[:0])
    if settings.predictions:
        outside = [row for row, name in enumerate(survey.found.names) if name.startswith("../")]
        files = Images.concat([survey.scan.images, survey.found.take(np.array(outside, np.int64))])
    rounds = number if trains else max(0, number - 1), classes, trains, _first_comparable(project, survey, classes)
    return Plan(state, held, *rounds, len(survey.scan.images) - survey.copies, files, list(survey.scan.unreadable))


def _is_stale(project: Project, survey: Survey, train: Dataset, recipe: str, strategy: Strategy) -> bool:
    """Whether the last model, or else the given checkpoint, is not what the labels and the recipe would give."""
    last = len(project.ledger.trainings()) - 1
    if unseen_changes(project.ledger.training(last), survey.standings, survey.lost):
        return True
    if last < 0:
        known = project.ledger.current_names(project.description.checkpoint_classes or ())
        return any(train.classes[label] not in known for label in set(train.labels.tolist()))
    needs_snapshot = any(stage.needs.versus == "snapshot" for stage in strategy.stages.values())
    lacks_snapshot = needs_snapshot and not (project.folder / f"round-{last}" / SNAPSHOT_FILE).exists()
    return lacks_snapshot or recipe_of(project, last) != recipe


def _first_comparable(project: Project, survey: Survey, classes: tuple[str, ...]) -> int:
    held_out = {key for key, one in (survey.standings | survey.lost).items() if one.held_out in EVALUATED}
    first = len(project.ledger.trainings())
    while first and (one := project.ledger.training(first - 1)):
        if one.classes != classes or _WITH_HELD_OUT in (one.recipe or "") or not held_out.isdisjoint(one.labels):
            break
        first -= 1
    return first
