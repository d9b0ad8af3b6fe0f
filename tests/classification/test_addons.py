from copy import deepcopy

import pytest
import torch
from mmengine.logging import MessageHub
from torch.nn.functional import cross_entropy, mse_loss

from ppal.learners.addons import Pass
from ppal.learners.addons.learning_loss import ranking_loss
from ppal.learners.classification.model import Backbone, Classifier
from ppal.learners.classification.recipes import ModelSection


@pytest.fixture(autouse=True)
def seeded():
    torch.manual_seed(0)
    MessageHub.get_current_instance().update_info_dict({"iter": 0, "max_iters": 100})


def head(addons, **settings):
    section = ModelSection(type="TimmClassifier", backbone="unused", hidden=6, **settings)
    return Classifier(section, None, (4,), 3, addons, pretrained=False).train()


def step(model, labelled=None, unlabelled=None):
    labelled, unlabelled = (torch.randn(6, 4) if part is None else part for part in (labelled, unlabelled))
    return model(list(labelled), [0, 1, 2] * 2, range(6), "loss", list(unlabelled))


def reaches(loss, module):
    gradients = torch.autograd.grad(loss, list(module.parameters()), allow_unused=True, retain_graph=True)
    return any(gradient is not None and gradient.any() for gradient in gradients)


def test_the_ranking_loss_by_hand():
    predicted, losses = torch.tensor([2.0, 0.5, 9, 0.7, 0]), torch.tensor([3.0, 2, 9, 1, 1])
    assert ranking_loss(predicted, losses).item() == pytest.approx((0 + 1.2) / 2)
    assert ranking_loss(predicted[:1], losses[:1]).item() == 0


def test_the_loss_module_stops_shaping_the_model_after_sixty_percent():
    model = head({"learning-loss": {}})
    for done, shapes in ((59, True), (60, False)):
        MessageHub.get_current_instance().update_info("iter", done)
        loss = step(model)["loss_ranking"]
        assert reaches(loss, model.addons) and reaches(loss, model.network) == shapes


@pytest.mark.parametrize(
    ("name", "size", "widths"),
    [
        ("resnet18", 32, [64, 128, 256, 512]),
        ("mobilenetv3_small_050", 32, [8, 16, 24, 288]),
        ("test_vit", 160, [64] * 4),
        ("swin_tiny_patch4_window7_224", 224, [96, 192, 384, 768]),
    ],
)
def test_the_loss_module_taps_the_stages_of_timm_models(name, size, widths):
    section = ModelSection(type="TimmClassifier", backbone=name, pretrained=False)
    model = Classifier(section, Backbone(section, bfloat16=False), (3, size, size), 3, {"learning-loss": {}}, False)
    assert [layer.in_features for layer in model.addons["learning-loss"].stages] == widths
    assert reaches(
        model.train()(list(torch.randn(2, 3, size, size)), [0, 1], [0, 1], "loss")["loss_ranking"], model.network
    )


def test_the_semi_supervised_loss_and_its_teacher_are_the_formula():
    model = head({"semi-supervised": {"weight": 0.05}})
    addon, optimiser = model.addons["semi-supervised"], torch.optim.SGD(model.parameters(), 0.5)
    students = []
    for _ in range(4):
        students.append(deepcopy(model.network.state_dict()))
        teacher = deepcopy(model.network)  # while α = 1 − 1/(t + 1), the teacher is the mean of all students so far
        teacher.load_state_dict({key: sum(student[key] for student in students) / len(students) for key in students[0]})
        batches = torch.randn(2, 6, 4)
        expected = cross_entropy(model.network(batches[0]).logits, torch.tensor([0, 1, 2] * 2))
        for inputs in batches:
            out = model.network(inputs)
            second = addon.head(out.features)
            expected = expected + 0.05 * (mse_loss(out.logits, second) + mse_loss(second, teacher(inputs).logits))
        loss = sum(step(model, *batches).values())
        torch.testing.assert_close(loss, expected)
        optimiser.zero_grad()
        loss.backward()
        optimiser.step()
    assert all(parameter.grad is None for parameter in addon.teacher.parameters())

    addon.steps += 10_000
    before = addon.teacher.fc.weight.clone()
    step(model)
    torch.testing.assert_close(addon.teacher.fc.weight, 0.999 * before + 0.001 * model.network.fc.weight)
    assert model.state_dict()["addons.semi-supervised.steps"] == 10_005


def test_each_side_of_vaal_learns_from_its_own_loss_and_the_novel_score_higher():
    model = head({"vaal": {"code": 4, "adversary": 0.1}})
    vaal, losses = model.addons["vaal"], step(model)
    parts = vaal.encoder, vaal.decoder, vaal.discriminator, model.network
    assert [reaches(losses["loss_vae"], part) for part in parts] == [True, True, False, False]
    assert [reaches(losses["loss_fooling"], part) for part in parts] == [True, False, False, False]
    assert [reaches(losses["loss_discriminator"], part) for part in parts] == [False, False, True, False]

    optimiser = torch.optim.Adam(model.parameters(), 2e-3)
    for _ in range(200):
        optimiser.zero_grad()
        sum(step(model, None, torch.randn(6, 4) + torch.tensor([0, 0, 0, 4, 4, 4.0])[:, None]).values()).backward()
        optimiser.step()
    familiar, novel = (vaal.predict(Pass([], inputs=torch.randn(200, 4) + shift))["novelty"].mean() for shift in (0, 4))
    assert novel > familiar + 0.2


@pytest.mark.parametrize("inside", [False, True])
def test_dropout_passes_differ_and_leave_batch_norm_alone(inside):
    section = ModelSection(
        type="TimmClassifier", backbone="test_resnet", pretrained=False, dropout=0 if inside else 0.5
    )
    backbone = Backbone(section, bfloat16=False)
    if inside:
        backbone.net.maxpool = torch.nn.Dropout2d(0.5)
    network = Classifier(section, backbone, (3, 32, 32), 3, {}, False).eval().network
    before = deepcopy(network.state_dict())
    probs = network.sample_probs(network(torch.randn(2, 3, 32, 32)), 25)
    assert probs.shape == (2, 25, 3) and probs.std(1).min() > 0
    torch.testing.assert_close(network.state_dict(), before, rtol=0, atol=0)
    assert not any(layer.training for layer in network.modules())
