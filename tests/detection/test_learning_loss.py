from copy import deepcopy

import pytest
import torch

from ppal.learners.detection.addons import attach_addons
from ppal.learners.detection.recipes import DETECTORS, read_detector

# isort: split
from mmdet.registry import MODELS
from mmdet.testing import demo_mm_inputs
from mmdet.utils import register_all_modules
from mmengine.logging import MessageHub

from ppal.learners import addons
from tests.support import ppal_cli, results_of


@pytest.mark.parametrize("name", DETECTORS)
def test_the_module_sees_each_images_own_loss_and_leaves_the_stock_losses_alone(name):
    register_all_modules()
    MessageHub.get_current_instance().update_info_dict({"iter": 0, "max_iters": 10})
    config = read_detector(name).model
    if name == "faster-rcnn":  # take every sample, so that a loss does not depend on a draw
        config.train_cfg.rpn.sampler.num, config.train_cfg.rcnn.sampler.num = 10**5, 10**3
    torch.manual_seed(0)
    stock = MODELS.build(config).train()
    batch = stock.data_preprocessor(demo_mm_inputs(4, (3, 96, 128), num_items=[3, 0, 1, 5], num_classes=3), True)
    for sample in batch["data_samples"]:
        del sample.ignored_instances
    model, seen = deepcopy(stock), {}
    attach_addons(
        model,
        addons.create(
            {"learning-loss": {}}, addons.Host("detection", [m.shape[1] for m in model.extract_feat(batch["inputs"])])
        ),
    )
    module = model.addons["learning-loss"]
    losses = module.losses
    module.losses = lambda labelled, unlabelled: losses(seen.setdefault("pass", labelled), unlabelled)

    ours = model(**batch, mode="loss")
    ranking = ours.pop("loss_ranking")
    torch.testing.assert_close(ours, stock(**batch, mode="loss"))
    with torch.no_grad():
        alone = [
            stock.parse_losses(stock.loss(batch["inputs"][i, None], [s]))[0]
            for i, s in enumerate(batch["data_samples"])
        ]
    torch.testing.assert_close(seen["pass"].losses, torch.stack(alone), rtol=1e-3, atol=1e-3)
    ranking.backward()
    assert module.out.weight.grad.any() and model.backbone.net.layer4[0].downsample[0].weight.grad.any()


@pytest.mark.parametrize("name", DETECTORS)
def test_a_round_with_each_detector(scenes, tmp_path, name):
    small = (
        "model.backbone.pretrained=False",
        "train_cfg.max_epochs=1",
        "al.min_epoch_steps=1",
        "train_dataloader.batch_size=2",
    )
    small += "train_dataloader.dataset.pipeline.2.scale=(96,96)", "val_dataloader.dataset.pipeline.1.scale=(96,96)"
    arguments = "--strategy", "learning-loss", "--initial", 4, "--budget", 3, "--rounds", 1, "--work-dir", tmp_path
    done = ppal_cli("run", "--data", scenes, "--detector", name, *arguments, "--cfg-options", *small)
    assert done.code == 0, done.err
    assert len({scores["learning-loss"] for scores in results_of(tmp_path)["rounds"][0]["scores"]}) == 3
