import runpy
from pathlib import Path

from labelled import CLASSES, blocks

import hybrid as mx
import model_zoo

EXAMPLE = Path(__file__).parents[2] / "examples" / "train_ssd.py"


def test_the_hand_written_loop_trains_a_detector(tmp_path, monkeypatch, capsys):
    monkeypatch.setattr(mx, "num_gpus", lambda: 0)
    monkeypatch.chdir(tmp_path)
    blocks(tmp_path / "data", count=16, side=48)
    main = runpy.run_path(str(EXAMPLE))["main"]
    main(["data", "--backbone", "tiny", "--size", "48", "--epochs", "25"])
    assert float(capsys.readouterr().out.split()[-1]) >= 0.75
    model_zoo.get_model("ssd", classes=CLASSES, backbone="tiny").load_parameters("ssd.params")
