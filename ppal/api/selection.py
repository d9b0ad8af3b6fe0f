"""`ppal.select`."""

from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

lazy from numpy.typing import ArrayLike

from ppal.errors import PpalError, some
from ppal.progress import Progress
lazy from ppal import strategies
lazy from ppal.api.folder import select_from_folder
lazy from ppal.predictions import Predictions
lazy from ppal.strategies import Selection, Strategy


def select(
    pool: Predictions | str | Path | None = None,
    budget: int | str | None = None,
    strategy: str | Strategy | None = None,
    seed: int | None = None,
    *,
    labelled: Predictions | str | Path | None = None,
    options: Mapping[str, Any] | None = None,
    class_difficulty: ArrayLike | None = None,
    truth: Predictions | None = None,
    previous: Predictions | None = None,
    members: Sequence[Predictions] = (),
    costs: ArrayLike | None = None,
    device: str | None = None,
    images: str | Path | None = None,
    out: str | Path | None = None,
    detector: str | Path | None = None,
    checkpoint: str | Path | None = None,
    predictions: str | Path | None = None,
    index: str | Path | None = None,
    classes: str | Sequence[str] | None = None,
    min_score: float | None = None,
    processes: int | None = None,
    progress: Progress | None = None,
) -> Selection:
    """Pick the images that are worth labelling, from a table of predictions or from a folder of raw images.

    From a table it picks min(budget, N) distinct images, and touches no file. From a folder it runs a detector, or
    reads its saved predictions, and writes the picks to `out` as a batch for Label Studio and CVAT.

    Args:
        pool: a `Predictions` table, or a folder of images.
        budget: how many images. For a folder, also `"2%"` or `"500boxes"`.
        strategy: a name from `ppal strategies`, or `scorer+selector`; for a table, also a `Strategy`. Default: `auto`.
        seed: for the ties and the random draws. Default: 0.
        labelled: what is labelled already, which the picks keep away from: for a table, the predictions on those
            images; for a folder, a data set in any format.
        options: for a table, the strategy's options, such as `{"expansion": 3}`; for a folder, overrides of the config
            by dotted key, such as `{"al.subset": 5000}`.
        class_difficulty: for a table: (C,) in [0, 1]. Without it, DCUS weighs all classes alike.
        truth: for a table: the labels of the labelled images. By default, `labelled`.
        previous: for a table: an earlier model's predictions on the same images, for `cod` and `tod`.
        members: for a table: other models' predictions on the same images, for the committee strategies.
        costs: for a table: (N,) positive costs. The budget is then in their unit, and is never exceeded.
        device: for a table: the torch device for large products. Default: `cpu`.
        images: the folder of images, if `pool` is not given.
        out: for a folder: where the batch goes. Work that is there is taken up, and a finished batch is never replaced.
        detector: for a folder: an MMDetection config, a name such as `atss`, or the name of a registered model.
        checkpoint: for a folder: that detector's weights.
        predictions: for a folder, in place of a detector: COCO results, a folder of YOLO predictions, or ppal's shards.
        index: a COCO file that explains the ids of COCO results.
        classes: for a folder: the class names, where nothing else has them: a list, `"a,b"` or a `.txt` file.
        min_score: for a folder: the least score of a pre-annotation. Default: 0.3.
        processes: for a folder: how many ranks to start. Default: one a GPU.
        progress: for a folder: where to report. By default, nowhere.

    Example:
        >>> import ppal
        >>> pool = ppal.Predictions(["a", "b", "c"], [1, 1, 1], [0, 0, 1], [0.99, 0.5, 0.9], num_classes=2)
        >>> ppal.select(pool, 2, "entropy").image_ids
        ['b', 'c']
    """
    for_table: dict[str, Any] = {"class_difficulty": class_difficulty, "truth": truth, "previous": previous}
    for_table |= {"members": members or None, "costs": costs, "device": device}
    for_folder: dict[str, Any] = {"images": images, "out": out, "detector": detector, "checkpoint": checkpoint}
    for_folder |= {"predictions": predictions, "index": index, "classes": classes, "min_score": min_score}
    for_folder |= {"processes": processes, "progress": progress}
    from_folder = isinstance(pool, str | Path) or (pool is None and images is not None)
    own, others = (for_folder, for_table) if from_folder else (for_table, for_folder)
    if stray := [name for name, value in others.items() if value is not None]:
        raise PpalError(f"{some(stray)}: only for a {'table of predictions' if from_folder else 'folder of images'}")
    own |= {"budget": budget, "strategy": strategy, "seed": seed, "labelled": labelled, "options": options}
    given = {name: value for name, value in own.items() if value is not None}
    required: dict[str, Any] = {"images": pool, "out": None} if from_folder else {"pool": pool, "budget": None}
    return (select_from_folder if from_folder else strategies.select)(**required | given)
