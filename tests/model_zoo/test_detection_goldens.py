"""Anchors, targets and losses against what GluonCV computed for BCCD's labels."""

import json
from pathlib import Path

import numpy as np
import pytest
from formulas import differentiate, evaluate
from numpy.testing import assert_allclose

from model_zoo.detection import anchors, losses, targets

GOLDENS = Path(__file__).parents[3] / "shared" / "zoo_goldens" / "components"
YOLO_TARGETS = "objectness center_targets scale_targets weights class_targets"

pytestmark = pytest.mark.skipif(not GOLDENS.exists(), reason="needs ../shared")


class Case:
    def __init__(self, name):
        self.settings = json.loads((GOLDENS / "cases.json").read_text())[name]["settings"]
        self.arrays = dict(np.load(GOLDENS / f"{name}.npz"))

    def inputs(self, names):
        return [self.arrays[f"in/{name}"] for name in names.split()]

    def check(self, results, names):
        for result, name in zip(results, names.split(), strict=True):
            expected = self.arrays[f"out/{name}"]
            assert result.shape == expected.shape, name
            assert_allclose(result, expected, 1e-4, 1e-5 * np.abs(expected).max(), err_msg=name)


@pytest.mark.parametrize("name", ["ssd_anchors", "ssd_anchors_clipped"])
def test_ssd_anchors(name):
    case = Case(name)
    levels, offset = case.settings["levels"], case.settings["offsets"][::-1]

    def each_level(F):
        for level in levels:
            shapes = anchors.ssd_shapes(*level["sizes"], level["ratios"])
            first = F.array(anchors.stored_anchors(shapes, 1, level["step"], offset))
            tiled = anchors.tiled(F, first, *level["feature_map"], level["step"])
            clips = case.settings["clip"]
            yield anchors.clipped(F, tiled, *case.settings["im_size"]) if clips else tiled

    case.check(evaluate(lambda F: list(each_level(F))), "level0 level1 level2")


def test_ssd_targets(hybridize):
    case = Case("ssd_targets")
    found = evaluate(
        targets.ssd_targets, *case.inputs("anchors gt_boxes gt_ids"), hybridize=hybridize
    )
    case.check(found, "cls_targets box_targets")


def test_mined_ssd_targets():
    case = Case("ssd_targets_mined")
    found = evaluate(
        lambda F, logits, *given: targets.mined(F, targets.ssd_targets(F, *given), logits),
        *case.inputs("cls_preds anchors gt_boxes gt_ids"),
    )
    case.check(found, "cls_targets box_targets")


def test_ssd_losses(hybridize):
    case = Case("ssd_loss")
    found, gradients = differentiate(
        lambda F, x, y, *given: losses.ssd_losses(F, x, y, targets.SsdTargets(*given)),
        case.inputs("cls_preds box_preds"),
        *case.inputs("cls_targets box_targets"),
        hybridize=hybridize,
    )
    case.check(found + gradients, "cls_loss box_loss grad_cls_preds grad_box_preds")


@pytest.mark.parametrize(
    ("variant", "weights", "hybridize"), [("", "", False), ("_mixup", "gt_mixratio", True)]
)
def test_yolo_targets(variant, weights, hybridize):
    case = Case(f"yolo3_prefetch_targets{variant}")
    (height, width), strides = case.settings["image_size"], case.settings["strides"]

    def generate(F, shapes, *labels):
        levels = [
            targets.YoloLevel(shapes[i : i + 1], stride, height // stride, width // stride)
            for i, stride in enumerate(strides)
        ]
        return targets.yolo_targets(F, levels, height * width, 3, *labels)

    labels = case.inputs(f"gt_boxes gt_ids {weights}")
    found = evaluate(generate, case.settings["anchors"], *labels, hybridize=hybridize)
    case.check(found, YOLO_TARGETS)


@pytest.mark.parametrize("variant", ["", "_mixup_smooth"])
def test_merged_yolo_targets(variant):
    case = Case(f"yolo3_merged_targets{variant}")

    def merge(F, predicted, boxes, *given):
        merged = targets.ignoring_near_misses(F, targets.YoloTargets(*given), predicted, boxes)
        return targets.smoothed(F, merged) if case.settings["label_smooth"] else merged

    case.check(evaluate(merge, *case.inputs(f"box_preds gt_boxes {YOLO_TARGETS}")), YOLO_TARGETS)


@pytest.mark.parametrize("variant", ["", "_mixup_smooth"])
def test_yolo_losses(variant, hybridize):
    case, predictions = Case(f"yolo3_loss{variant}"), "objness box_centers box_scales cls_preds"
    found, gradients = differentiate(
        lambda F, *x: losses.yolo_losses(F, *x[:4], targets.YoloTargets(*x[4:])),
        case.inputs(predictions),
        *case.inputs(YOLO_TARGETS),
        hybridize=hybridize,
    )
    case.check(found, "obj_loss center_loss scale_loss cls_loss")
    case.check(gradients, " ".join(f"grad_{name}" for name in predictions.split()))


def test_centre_targets(hybridize):
    case = Case("center_net_targets")
    *maps, mask = evaluate(
        lambda F, *labels: targets.centre_targets(F, *labels, (3, 48, 64)),
        *case.inputs("gt_boxes gt_ids"),
        hybridize=hybridize,
    )
    case.check([*maps, mask.repeat(2, axis=1)], "heatmap wh_target center_reg wh_mask")


def test_centre_losses(hybridize):
    def terms(F, heat, sizes, offsets, true_heat, true_sizes, true_offsets, mask):
        return (
            losses.heat_loss(F, heat, true_heat),
            0.1 * losses.masked_l1(F, sizes, true_sizes, mask[:, :1]),
            losses.masked_l1(F, offsets, true_offsets, mask[:, :1]),
        )

    case = Case("center_net_loss")
    found, gradients = differentiate(
        terms,
        case.inputs("heatmap_pred wh_pred center_reg_pred"),
        *case.inputs("heatmap wh_target center_reg wh_mask"),
        hybridize=hybridize,
    )
    case.check(found, "heatmap_loss wh_loss center_reg_loss")
    case.check(gradients, "grad_heatmap_pred grad_wh_pred grad_center_reg_pred")
