"""`hybrid-zoo list`."""

from rich.columns import Columns
from rich.console import Console

from model_zoo.backbones import get_backbone_list
from model_zoo.classifiers import get_classifier_list
from model_zoo.detectors.named import get_detector_list
from model_zoo.pretrained import has_weights
from model_zoo.recipes import RECIPES


def list_models() -> None:
    """List the families, the named models and the backbones."""
    groups = {
        "Families, for `train`": list(RECIPES),
        "Detectors that load GluonCV's files": [x for x in get_detector_list() if x not in RECIPES],
        "Classifiers": get_classifier_list(),
        "Backbones, for `train --backbone`": get_backbone_list(),
    }
    console = Console(highlight=False)
    for title, names in groups.items():
        console.print(title, style="bold")
        console.print(
            Columns([name + " *" * has_weights(name) for name in names], padding=(0, 3)), ""
        )
    console.print("* has trained weights, on Hugging Face or in ~/.mxnet/models")
