"""From a pool to a score or a cluster for each image. Models and their outputs are cached, and both resume."""

from collections.abc import Callable
from functools import cache
from pathlib import Path
from typing import Any

import numpy as np
import torch
from mmengine.runner import set_random_seed
from sklearn.cluster import kmeans_plusplus

from ppal.arrays import Array, Floats, Ints
from ppal.datasets import Images
from ppal.datasets.decoding import none_decoded
from ppal.learners.engine.checkpoints import checksum, read_checkpoint
from ppal.learners.engine.precision import channels_last, uses_bfloat16
from ppal.learners.engine.sampling import derive_seed
from ppal.learners.pretext.base import Pretext, Setup, as_pixels, train
from ppal.learners.pretext.clustering import DeepCluster, Scan
from ppal.learners.pretext.options import Options, ResNetOptions, parse_options
from ppal.learners.pretext.scoring import VAE, Inpainting, Rotation, SimCLR
from ppal.learners.pretrained.cache import Stored, VectorCache, fingerprint, sole_use
from ppal.learners.pretrained.pixels import in_full_batches, squares
from ppal.learners.protocol import MODEL_FILE, LearnerSettings
from ppal.learners.ranks import Ranks
from ppal.neighbours import k_means, nearest
from ppal.progress import Progress

FORMAT_VERSION = 1  # part of each folder's name: a change to any pretext raises it
SCORERS: dict[str, type[Pretext]] = {"simclr": SimCLR, "vae": VAE, "rotation": Rotation, "inpainting": Inpainting}
_SCAN_HEAD = {"batch_size": 512, "lr": 0.01}


class Study:
    """The pretexts on one pool. All ranks call the same methods, and get the same results."""

    def __init__(
        self, images: Images, settings: LearnerSettings, cache: Path, ranks: Ranks, progress: Progress
    ) -> None:
        self._images, self._settings, self._cache = images, settings, cache.expanduser()
        self._ranks, self._progress = ranks, progress

    def run(self, name: str, values: dict[str, Any], num_classes: int) -> tuple[Stored, Array]:
        """The model's outputs for the images that can be decoded, and each one's score or cluster."""
        options: Any = parse_options(name, values)
        if name in SCORERS:
            scores = self._outputs(SCORERS[name], options, "score")[0]
            return scores, scores.vectors(np.arange(len(scores)))[:, 0]
        options = options.model_copy(update={"clusters": options.clusters or max(2, num_classes)})
        if name == "deepcluster":
            features, source = self._outputs(DeepCluster, options, "features")
        else:
            shared = ResNetOptions(**options.model_dump(include=set(ResNetOptions.model_fields)))
            features, source = self._outputs(SimCLR, shared, "features")
        points = features.vectors(self._sample(features.rows, options))
        assign = self._scan(points, options, source) if name == "scan" else self._k_means(points, options.clusters)
        return features, self._ranks.lead(lambda: np.concatenate([assign(s["features"]) for s in features.shards()]))

    def _sample(self, rows: Ints, options: Options) -> Ints:
        """Which of `rows` to train on, at least two, in random order. Content decides it: names may tell the class."""
        order = np.argsort(self._images.digests[rows], kind="stable")
        order = np.random.default_rng(self._settings.seed).permutation(order)[: options.sample]
        return np.resize(order, max(2, len(order)))

    def _k_means(self, points: Floats, count: int) -> Callable[[Floats], Ints]:
        def fit() -> Floats:
            seeds = kmeans_plusplus(points, min(count, len(points)), random_state=derive_seed(self._settings.seed))[1]
            return k_means(points, seeds, device)[0]

        device = self._ranks.device
        centres = self._ranks.lead(fit)
        return lambda features: nearest(features, centres, device=device)[1][:, 0]

    def _scan(self, points: Floats, options: Any, source: str) -> Callable[[Floats], Ints]:
        head = {"steps": options.head_steps, "clusters": min(options.clusters, len(points)), **_SCAN_HEAD}
        setup = Setup(options.model_copy(update=head), len(points))
        model = self._load(Scan, setup, self._trained(Scan, setup, [source], lambda: points))
        return lambda features: model.head(torch.tensor(features, device=self._ranks.device)).argmax(1).cpu().numpy()

    def _outputs(self, task: type[Pretext], options: Options, method: str) -> tuple[Stored, str]:
        """Train on a sample, and apply the model's `method` to every image. Also returns the model's checksum."""
        sample = self._images.take(self._sample(np.arange(len(self._images)), options))
        device = self._ranks.device
        setup = Setup(options, len(sample), self._settings.flip, uses_bfloat16(self._settings.precision, device))
        file = self._trained(task, setup, [sample.digests, sample.sizes], lambda: self._decode(sample, options.size))
        model = cache(lambda: getattr(self._load(task, setup, file), method))

        def apply(batch: Array) -> torch.Tensor:
            outputs = model()(as_pixels(torch.from_numpy(batch).to(device)))
            return outputs[:, None] if outputs.ndim == 1 else outputs.half()

        def compute(part: Images) -> tuple[Ints, Floats]:
            return in_full_batches(apply, part, options.size, 64 if device == "cpu" else 256)

        source = self._ranks.lead(lambda: checksum(file))
        outputs = VectorCache(file.parent, [source, method], method, self._ranks, self._progress)
        return outputs.get(self._images, compute, method), source

    def _trained(self, task: type[Pretext], setup: Setup, data: list[Any], examples: Callable[[], Array]) -> Path:
        """The file of a model, which is trained unless the cache holds it. `data` stands for the examples."""
        settings, ranks = self._settings, self._ranks
        recipe = FORMAT_VERSION, setup.options.model_dump(), settings.seed, settings.flip, settings.precision
        file = self._cache / f"{task.__name__.lower()}-{fingerprint(recipe, *data)}" / MODEL_FILE
        if not ranks.lead(file.exists):
            with sole_use(file.parent, ranks):
                if not ranks.lead(file.exists):  # or another run has just trained it
                    self._progress.note(f"First batch: training {task.__name__} on {setup.count:,} unlabelled images")
                    set_random_seed(derive_seed(settings.seed))
                    model = self._build(task, setup)
                    model.examples = torch.from_numpy(examples()).to(ranks.device)
                    train(model, settings, file.parent, ranks, self._progress)
                    del model.examples  # MMEngine's registries may keep the model alive
        return file

    def _decode(self, sample: Images, size: int) -> Array:
        """(N, size, size, 3) bytes. The first images stand in for any that cannot be decoded."""
        pixels, filled = np.empty((len(sample), size, size, 3), np.uint8), 0
        with self._progress.task("decode", len(sample)) as show:
            for rows, batch in squares(sample, size, 256):
                pixels[filled : filled + len(rows)] = batch
                filled += len(rows)
                show(int(rows[-1]) + 1)
        if not filled:
            raise none_decoded(sample)
        pixels[filled:] = pixels[np.arange(len(sample) - filled) % filled]
        return pixels

    def _build(self, task: type[Pretext], setup: Setup) -> Pretext:
        model = task(setup).to(self._ranks.device)
        channels_last(model)
        return model

    def _load(self, task: type[Pretext], setup: Setup, file: Path) -> Pretext:
        model = self._build(task, setup)
        model.load_state_dict(read_checkpoint(file)["state_dict"])
        return model.eval().requires_grad_(False)
