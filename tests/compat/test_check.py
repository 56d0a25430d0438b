import json

import pytest
from typer.testing import CliRunner

from hybrid.cli import app

EITHER = (
    "try:\n from mxnet.{} import Loss\nexcept ImportError:\n from mxnet.{} import Loss\nLoss.no"
)


def check(path):
    result = CliRunner().invoke(app, ["check", str(path)])
    lines = result.output.replace(f"{path}/", "").splitlines()[:-1]
    return result.exit_code, [": ".join(line.split(": ")[:2]) for line in lines]


@pytest.mark.parametrize(
    ("source", "lacking"),
    [
        ("import mxnet as m\nm.nd.relu(m.nd.nothing(1)).shape", ["2: mxnet.nd.nothing"]),
        ("from mxnet.gluon import nn as n\nlayers = n\nlayers.No", ["3: mxnet.gluon.nn.No"]),
        ("from mxnet.gluon.nn import (\n Dense,\n No)", ["3: mxnet.gluon.nn.No"]),
        ("from mxnet import *\nnd.sparse.zeros(1)", ["2: mxnet.nd.sparse.zeros"]),
        ("def f():\n mx.np.ones()\nimport mxnet as mx", ["2: mxnet.np.ones"]),
        (
            "from mxnet import kv\nkv.create('dist_sync')\nkv.create('dist_async')",
            ["3: kvstore='dist_async'"],
        ),
        ("def hybrid_forward(self, G, x):\n G.relu(G.contrib.no(x))", ["2: F.contrib.no"]),
        ("from mxnet import nd\nnd.ones(1).tostype('csr')", ["2: stype='csr'"]),
        ("import mxnet\nnet.optimize_for(x)", ["2: .optimize_for"]),
        ("try:\n import mxnet as mx\nexcept ImportError:\n mx = None\nmx.no", ["5: mxnet.no"]),
        (EITHER.format("metric", "gluon.metric"), ["5: mxnet.metric.Loss.no"]),
        (EITHER.format("gluon.metric", "metric"), ["5: mxnet.metric.Loss.no"]),
        (EITHER.format("a", "b"), ["2: mxnet.a.Loss", "4: mxnet.b.Loss", "5: mxnet.b.Loss.no"]),
        ("from mxnet import image\ndef f(image):\n image.width", []),
        ("from mxnet import image\nfor image in photos:\n image.width", []),
        ("import torch.nn.functional as F\nF.interpolate(x)", []),
        ("from .mxnet import nothing\nraise SystemExit(9)", []),
        ("\ufeffimport mxnet\r\nmxnet.cpu().anything\r\n", []),
    ],
)
def test_source(tmp_path, source, lacking):
    (tmp_path / "a.py").write_bytes(source.encode())
    assert check(tmp_path) == (int(bool(lacking)), [f"a.py:{line}" for line in lacking])


def test_notebook_cells_share_their_imports(tmp_path):
    sources = [["!pip install mxnet\n", "import mxnet as mx"], "%%bash\nls -l *", "%time mx.no()"]
    cells = [{"cell_type": "code", "source": source} for source in sources]
    (tmp_path / "a.ipynb").write_text(json.dumps({"cells": cells}))
    assert check(tmp_path) == (1, ["a.ipynb:cell 3:1: mxnet.no"])


def test_every_reason_to_refuse_a_graph_is_listed_once_as_plain_text(tmp_path):
    nodes = [
        {"op": "null", "name": "x", "inputs": []},
        {"op": "\x1b[2J[red]", "name": "a", "inputs": [[0, 0]]},
        {"op": "relu", "name": "b", "inputs": [[1, 3]]},
        {"op": "Activation", "name": "c", "attrs": {"act_type": "no"}, "inputs": [[2, 0]]},
        {"op": "Activation", "name": "d", "attrs": {"act_type": "no"}, "inputs": [[3, 0]]},
    ]
    text = '{"nodes": [\n' + ",\n".join(map(json.dumps, nodes)) + '], "heads": [[3, 0]]}'
    (tmp_path / "a.json").write_text(text)
    (tmp_path / "labels.json").write_text("[]")
    assert check(tmp_path) == (
        1,
        [r"a.json:3: \x1b[2J[red] (node 'a')", "a.json:5: Activation (node 'c' and 1 more)"],
    )


def test_a_file_that_does_not_parse_is_named_and_the_rest_are_checked(tmp_path):
    (tmp_path / "a.py").write_text("\nprint 'old'")
    assert check(tmp_path) == (2, ["a.py:2: not checked"])
    (tmp_path / "b.py").write_text("import mxnet.nothing")
    assert check(tmp_path) == (1, ["b.py:1: mxnet.nothing", "a.py:2: not checked"])
