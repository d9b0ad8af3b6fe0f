"""`ppal.Experiment`."""

from collections.abc import Mapping
from functools import partial
from pathlib import Path
from typing import Any

from pydantic import PositiveInt

from ppal.api.arguments import checked
from ppal.api.options import as_options
from ppal.errors import PpalError
from ppal.progress import Progress
lazy from ppal.learners.ranks import launch
lazy from ppal.loop import experiment
lazy from ppal.loop.outcome import Outcome


class Experiment:
    """Active learning on a labelled data set, whose labels stay hidden until their images are picked.

    Nothing is read until `run`. An argument that is left out keeps the config's value, or else its default.

    Args:
        data: a data set's folder or annotation file, in any format that ppal reads.
        detector: `faster-rcnn`, `retinanet`, `ssd`, `fcos`, `atss` (the default), `ddod`, an MMDetection config, or the
            name of a registered model.
        strategy: a name from `ppal strategies`. The default is `auto`.
        initial: the first labels: `100`, `"10%"` (the default), `"500boxes"`, or a COCO file that lists them.
        budget: each query's amount: `100`, `"5%"` (the default) or `"500boxes"`.
        rounds: how many queries to make. The default is 3.
        work_dir: the run's folder. A run that is there is taken up. By default it is named after the settings.
        config: an MMEngine config file. Without one, a quick recipe that suits a CPU is used.
        options: overrides of the config by dotted key, such as `{"train_cfg.max_epochs": 4}`.
        **settings: any other setting of the config's `al` section, such as `seed=1` or `val_data="val.json"`.

    Example:
        >>> from pathlib import Path
        >>> import ppal
        >>> from ppal.datasets.digits import write_digit_scenes
        >>> write_digit_scenes(Path("scenes"), train=20, val=5)
        >>> quick = dict(config="ppal::quick/demo.py", options={"train_cfg.max_epochs": 1}, min_epoch_steps=1)
        >>> results = ppal.Experiment("scenes", initial=6, budget=4, rounds=1, work_dir="run", **quick).run()
        >>> [one["images"] for one in results["rounds"]]
        [6, 10]
    """

    @checked
    def __init__(
        self,
        data: str | Path | None = None,
        detector: str | Path | None = None,
        strategy: str | None = None,
        initial: int | str | Path | None = None,
        budget: int | str | None = None,
        rounds: int | None = None,
        work_dir: str | Path | None = None,
        *,
        config: str | Path | None = None,
        options: Mapping[str, Any] | None = None,
        **settings: Any,
    ) -> None:
        self._config, self._detector = (str(name) if name else None for name in (config, detector))
        self._work_dir = Path(work_dir) if work_dir else None
        amounts = {"initial": initial, "budget": budget, "rounds": rounds}
        self._options = as_options(options, data=data, strategy=strategy, **amounts, **settings)
        self._outcome: Outcome | None = None

    @checked
    def run(self, processes: PositiveInt = 1, progress: Progress | None = None) -> dict[str, Any]:
        """Train, evaluate, select and label, round after round. Returns the content of `results.json`.

        Args:
            processes: how many ranks to start on this machine, one a GPU. With more than one, a script needs a
                `__main__` guard. Under torchrun the ranks exist already, and each calls this.
            progress: where to report. By default, nowhere.
        """
        job = partial(experiment.run, self._config, self._detector, self._options, self._work_dir)
        self._outcome = outcome = launch(job, processes, progress or Progress())
        return outcome.results

    @property
    def folder(self) -> Path:
        """The run's folder, once it has run."""
        return self.outcome.folder

    @property
    def outcome(self) -> Outcome:
        """The folder, the results, and all that was labelled."""
        if self._outcome is None:
            raise PpalError("the experiment has not run yet")
        return self._outcome
