"""Learn to predict the next frame of bouncing balls, and draw a forecast with its attention.

python examples/next_frame.py [--steps 400] [--cell lstm] [--out next_frame.png]
"""

import argparse

import numpy as np
from matplotlib.figure import Figure

import hybrid as mx
from hybrid import autograd, gluon, nd
from model_zoo.next_frame import NextFramePredictor, bouncing_balls

SEEN, AHEAD, BATCH = 6, 4, 16


def train(net, steps, side, ctx):
    schedule = mx.lr_scheduler.CosineScheduler(steps, base_lr=1e-2)
    options = {"learning_rate": schedule.base_lr, "lr_scheduler": schedule}
    trainer = gluon.Trainer(net.collect_params(), "adam", options)
    for step in range(1, steps + 1):
        clips = nd.array(bouncing_balls(BATCH, SEEN + 1, side, seed=step), ctx)
        with autograd.record():
            errors = net(clips[:, :-1], every_step=True) - clips[:, 1:]
            loss = errors[:, 1:].square().mean()  # One frame shows no motion.
        loss.backward()
        trainer.step(1)
        if step % 100 == 0:
            print(f"step {step} of {steps}  loss {loss.asscalar():.5f}")


def draw(clip, forecast, weights, path):
    figure = Figure(figsize=(1.2 * len(clip), 3), layout="constrained")
    truth, ours = figure.subplots(2, len(clip), subplot_kw={"xticks": [], "yticks": []})
    shown = np.concatenate([clip[:SEEN], forecast])
    titles = [f"weight {weight:.2f}" for weight in weights] + ["predicted"] * AHEAD
    for above, below, real, frame, title in zip(truth, ours, clip, shown, titles, strict=True):
        above.imshow(real[0], cmap="gray", vmin=0, vmax=1)
        below.imshow(frame[0], cmap="gray", vmin=0, vmax=1)
        below.set_title(title, fontsize=9)
    truth[0].set_ylabel("truth")
    ours[0].set_ylabel("network")
    figure.savefig(path)


def main(argv=None):
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--steps", type=int, default=400)
    parser.add_argument("--cell", choices=["rnn", "lstm", "gru"], default="lstm")
    parser.add_argument("--side", type=int, default=16)
    parser.add_argument("--out", default="next_frame.png")
    args = parser.parse_args(argv)
    ctx = mx.gpu() if mx.num_gpus() else mx.cpu()
    mx.random.seed(0)

    net = NextFramePredictor((1, args.side, args.side), cell=args.cell)
    net.initialize(mx.init.Xavier(), ctx=ctx)
    net.hybridize(strict=True)
    train(net, args.steps, args.side, ctx)

    clips = bouncing_balls(128, SEEN + AHEAD, args.side, seed=0)  # Training never used this seed.
    seen = nd.array(clips[:, :SEEN], ctx)
    forecast = net.forecast(seen, AHEAD).asnumpy()
    _, weights = net(seen, with_attention=True)
    draw(clips[0], forecast[0], weights[0].asnumpy(), args.out)
    print(f"wrote {args.out}. Mean squared error of the next frame:")
    print(f"  repeating the last  {np.mean((clips[:, SEEN - 1] - clips[:, SEEN]) ** 2):.5f}")
    print(f"  the network         {np.mean((forecast[:, 0] - clips[:, SEEN]) ** 2):.5f}")
    return net


if __name__ == "__main__":
    main()
