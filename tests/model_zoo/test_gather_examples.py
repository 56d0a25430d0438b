import runpy
from pathlib import Path

from PIL import Image

EXAMPLES = Path(__file__).parents[2] / "examples"


def run(name, folder, *options):
    scores = runpy.run_path(str(EXAMPLES / name))["main"]([*options, "--out", f"{folder}/a.png"])
    with Image.open(folder / "a.png") as picture:
        picture.verify()
    return scores


def test_the_hurst_loss_brings_the_exponent_closer(tmp_path):
    errors = run("sequence_gan.py", tmp_path, "--steps", "200", "--horizon", "4")
    assert errors["with the Hurst loss"] < 0.8 * errors["without the Hurst loss"]


def test_a_bilateral_grid_beats_one_transform(tmp_path):
    scores = run("bilateral_grid.py", tmp_path, "--steps", "60", "--size", "32")
    assert scores["bilateral grid"] > scores["one transform"] + 3


def test_fields_and_a_hierarchical_softmax_beat_popularity(tmp_path):
    in_top_ten = run("next_item.py", tmp_path, "--steps", "200")
    assert in_top_ten["network"] > 0.4 > 0.05 > in_top_ten["popularity"]
