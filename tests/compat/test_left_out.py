import functools
import re
from pathlib import Path

import pytest

import hybrid as mx
from hybrid.compat.left_out import FEATURES

PATHS = {path: feature for feature in FEATURES for path in feature.paths}


@pytest.mark.parametrize("path", PATHS)
def test_use_names_the_feature_the_way_round_and_the_line(path):
    with pytest.raises(mx.NotSupportedError, match=re.escape(f"{PATHS[path]} (at {__file__}:")):
        functools.reduce(getattr, path.split("."), mx).anything(1)


def test_stand_ins_serve_as_bases_and_in_type_tests():
    class Cell(mx.rnn.BaseRNNCell):
        pass

    assert not isinstance(mx.nd.ones(1), mx.nd.sparse.CSRNDArray | mx.np.ndarray)
    with pytest.raises(NotImplementedError, match=r"gluon\.rnn"):
        Cell()


def test_numpy_mode_can_only_be_off():
    with mx.np_shape(False):
        assert not mx.util.is_np_array()
    with pytest.raises(mx.NotSupportedError, match="NumPy"):
        mx.util.set_np()


def test_the_manual_gives_every_way_round():
    manual = (Path(__file__).parents[2] / "docs" / "migrating.md").read_text().replace("`", "")
    assert [feature.name for feature in FEATURES if feature.way_round not in manual] == []
