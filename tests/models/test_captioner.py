import numpy as np
import pytest

import zoo
from tests import published
from tests.helpers import stripes
from zoo.data import generated
from zoo.models.captioner import coverage_penalty
from zoo.runs.trained import by_name


def test_the_penalty_sums_over_words_and_skips_padding():
    alpha = np.float32([[[[1, 0]], [[0.5, 0.5]], [[1, 0]]]])
    assert coverage_penalty(alpha, np.array([[7, 3, 0]])).tolist() == [0.5**2 + 0.5**2]


def test_each_named_digit_has_its_box_and_no_ink_lies_outside():
    data = zoo.load_data("digit_scenes")["val"]
    for image, boxes in zip(data["image"][:30], data["boxes"], strict=False):
        assert np.flatnonzero(boxes.any(1)).tolist() in ([0], [0, 2], [0, 2, 4])
        for top, left, bottom, right in np.rint(64 * boxes[boxes.any(1)]).astype(int):
            assert image[top:bottom, left:right].any()
            image[top:bottom, left:right] = 0
        assert not image.any()


@pytest.mark.slow
def test_it_looks_at_the_digit_that_it_names_and_needs_the_right_image():
    run = zoo.train("captioner", steps=600)
    assert run.metrics["test/exact"] > 0.7
    assert run.metrics["test/on_target"] > 0.9
    test = generated.digit_scenes().parts["test"]
    shuffled = run.evaluate((np.roll(test.pixels, 3, 0), test.captions))
    assert shuffled["test/exact"] < 0.1
    np.testing.assert_allclose(run.attend(test.pixels[:2]).sum((2, 3)), 1, atol=1e-5)


@pytest.mark.slow
def test_a_published_resnet_becomes_its_encoder_and_stays_frozen():
    images, labels = stripes(24, (40, 40, 3))
    data = images, [[f"row {label}", f"line {label}"][: 1 + label % 2] for label in labels]
    flags = {"init_from": published.write("resnet18"), "freeze": True, "steps": 3}
    ours = by_name(zoo.train("captioner", preset="tiny", data=data, **flags).params)
    theirs = {k: x for k, x in by_name(zoo.load("resnet18").params).items() if "head" not in k}
    assert len(theirs) == 100
    for name, array in theirs.items():
        np.testing.assert_array_equal(ours[name.replace("/", "/encoder/", 1)], array)
