"""Train an SSD with a hand-written Gluon loop.

    python examples/train_ssd.py DATA [--epochs 10] [--size 256] [--backbone resnet18_v1b]

DATA is a folder of labelled photos in any layout that docs/datasets.md lists.
"""

import argparse

import hybrid as mx
import model_zoo
from hybrid import autograd, gluon
from model_zoo.datasets import open_detection
from model_zoo.detection.augmentation import Augmentation, TrainingBatches
from model_zoo.detection.inference import PhotoDetector, normalized
from model_zoo.detection.losses import ssd_losses
from model_zoo.detection.metrics import CocoMetric
from model_zoo.detection.targets import ssd_targets


class WithLoss(gluon.HybridBlock):
    """The network, its targets and its loss, which compile into one plan."""

    def __init__(self, net):
        super().__init__()
        self.net = net

    def hybrid_forward(self, F, images, boxes, ids):
        logits, offsets, anchors = self.net(normalized(F, images))
        targets = ssd_targets(F, anchors, boxes, ids)
        class_loss, box_loss = ssd_losses(F, logits, offsets, targets, fewest_negatives=16)
        return F.sum(class_loss + box_loss)


def main(argv=None):
    parser = argparse.ArgumentParser(description="Train an SSD.")
    parser.add_argument("data")
    parser.add_argument("--epochs", type=int, default=10)
    parser.add_argument("--size", type=int, default=256)
    parser.add_argument("--backbone", default="resnet18_v1b")
    parser.add_argument("--out", default="ssd.params")
    args = parser.parse_args(argv)
    ctx, size = mx.gpu() if mx.num_gpus() else mx.cpu(), (args.size, args.size)
    mx.random.seed(0)

    train = open_detection(args.data, "train")
    val = open_detection(args.data, "val", classes=train.classes)
    batches = TrainingBatches(train, batch_size=4, augmentation=Augmentation(), seed=0)

    # The backbone comes with ImageNet weights, which initialize() leaves as they are.
    net = model_zoo.get_model("ssd", classes=train.classes, backbone=args.backbone, ctx=ctx)
    net.initialize(mx.init.Xavier("gaussian", "in", 2), ctx=ctx)
    loss_of, detector = WithLoss(net), PhotoDetector(net, size, ctx)
    loss_of.hybridize()

    steps = args.epochs * batches.steps_per_epoch
    schedule = mx.lr_scheduler.CosineScheduler(steps, base_lr=2e-3, warmup_steps=steps // 20)
    options = {"learning_rate": schedule.base_lr, "lr_scheduler": schedule}
    trainer = gluon.Trainer(net.collect_params(), "adam", options)

    for step in range(steps):
        images, boxes, ids, _ = (mx.nd.array(x, ctx, x.dtype) for x in batches.batch(step, size))
        with autograd.record():
            loss = loss_of(images, boxes, ids)
        loss.backward()
        trainer.step(1)  # The loss is already divided by the batch's positive anchors.
        if (step + 1) % batches.steps_per_epoch == 0:
            print(f"step {step + 1} of {steps}  loss {loss.asscalar():.3f}")

    net.save_parameters(args.out)
    metric = CocoMetric(val.classes)
    for sample in val.samples:
        metric.add(sample, *detector.arrays(sample.read()))
    print(f"validation map50 {metric.result()['map50']:.3f}")


if __name__ == "__main__":
    main()
