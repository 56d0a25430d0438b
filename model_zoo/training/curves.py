"""The plot of a run's losses and scores."""

from pathlib import Path

LOSS = "loss"  # The total's column, and the start of each term's.
_BOOKKEEPING = ("epoch", "step", "seconds", "lr", "data_wait")


def scores_in(row: dict[str, float]) -> dict[str, float]:
    return {k: v for k, v in row.items() if k not in _BOOKKEEPING and not k.startswith(LOSS)}


def plot_curves(rows: list[dict[str, float]], path: Path) -> None:
    from matplotlib.figure import Figure  # Slow to import, and needed only here.

    figure = Figure(figsize=(10, 4), layout="constrained")
    losses, scores = figure.subplots(1, 2)
    for name in dict.fromkeys(name for row in rows for name in row if name not in _BOOKKEEPING):
        points = [(row["epoch"], row[name]) for row in rows if name in row]
        axes = losses if name.startswith(LOSS) else scores
        axes.plot(*zip(*points, strict=True), marker=".", label=name)
    losses.set_yscale("symlog", linthresh=1e-3)
    for axes, title in ((losses, "Training"), (scores, "Validation")):
        axes.set(title=title, xlabel="epoch")
        axes.grid(alpha=0.3)
        if axes.lines:
            axes.legend()
    figure.savefig(path, format="png")
