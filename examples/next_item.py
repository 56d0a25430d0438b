"""Predict a shopper's next item from fields of ids, beside recommending what is popular.

    python examples/next_item.py [--steps 600] [--out next_item.png]

The shoppers are made up. Each mostly buys from one aisle, and has a region and up to 12 purchases.
"""

import argparse

import numpy as np
from matplotlib.figure import Figure

import hybrid as mx
from hybrid import autograd, gluon, nd
from hybrid.gluon import nn

AISLES, PER_AISLE, REGIONS, HISTORY, BATCH = 25, 40, 5, 12, 128
ITEMS = AISLES * PER_AISLE


class Recommender(nn.HybridBlock):
    """Gives the log-probability of `item`, or without one, of every item."""

    def __init__(self):
        super().__init__()
        self.fields = nn.FieldPoolingEmbedding(ITEMS + REGIONS, 16, fields=[1, HISTORY])
        self.hidden = nn.Dense(32, activation="tanh")
        self.items = nn.HierarchicalSoftmax(ITEMS, num_classes=AISLES, log=True)

    def hybrid_forward(self, F, ids, item=None):
        return self.items(self.hidden(self.fields(ids)), item)


def shoppers(count, rng):
    """Each one's ids, which are a region and then purchases padded with -1, and the next item."""
    favourite, shape = rng.integers(AISLES, size=(count, 1)), (count, HISTORY + 1)
    aisles = np.where(rng.random(shape) < 0.85, favourite, rng.integers(AISLES, size=shape))
    region = rng.integers(REGIONS, size=(count, 1))
    shelves = (rng.geometric(0.2, shape) + 8 * region) % PER_AISLE
    bought = aisles * PER_AISLE + shelves
    is_known = np.arange(HISTORY) < rng.integers(1, HISTORY + 1, (count, 1))
    return np.hstack([ITEMS + region, np.where(is_known, bought[:, 1:], -1)]), bought[:, 0]


def main(argv=None):
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--steps", type=int, default=600)
    parser.add_argument("--out", default="next_item.png")
    args = parser.parse_args(argv)
    mx.random.seed(0)
    rng = np.random.default_rng(0)

    net, sales = Recommender(), np.zeros(ITEMS)
    net.initialize(mx.init.Xavier())
    net.hybridize()
    trainer = gluon.Trainer(net.collect_params(), "adam", {"learning_rate": 0.01})
    for _ in range(args.steps):
        ids, items = shoppers(BATCH, rng)
        with autograd.record():
            loss = -net(nd.array(ids), nd.array(items))
        loss.backward()
        trainer.step(BATCH)
        sales += np.bincount(items, minlength=ITEMS)

    ids, items = shoppers(2000, rng)
    rivals = {"popularity": np.tile(sales, (len(ids), 1)), "network": net(nd.array(ids)).asnumpy()}
    figure, in_top_ten = Figure(layout="constrained"), {}
    axes = figure.subplots()
    for name, scores in rivals.items():
        ranks = np.argmax(np.argsort(-scores, axis=1) == items[:, None], axis=1) + 1
        in_top_ten[name] = np.mean(ranks <= 10)
        print(f"{name}: {in_top_ten[name]:.1%} of next items are among its first ten")
        axes.plot(np.sort(ranks), np.linspace(0, 1, len(ranks)), label=name)
    axes.set(xscale="log", xlabel="items recommended", ylabel="share of next items among them")
    axes.legend()
    figure.savefig(args.out)
    return in_top_ten


if __name__ == "__main__":
    main()
