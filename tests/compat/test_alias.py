import os
import subprocess
import sys
from pathlib import Path

import pytest

import hybrid as mx

WORKERS = """
import multiprocessing

def class_in_worker():
    from mxnet.gluon.nn import Dense
    return Dense.__module__.split(".")[0]

if __name__ == "__main__":
    import hybrid.compat
    hybrid.compat.install()
    with multiprocessing.get_context("{method}").Pool(1) as pool:
        print(pool.apply(class_in_worker))
"""

PATHS = """
import importlib.util, pickle, sys
import hybrid
assert "mxnet" not in sys.modules and "alias_path" not in str(sys.path)
hybrid.compat.install()
hybrid.compat.install()
import mxnet.gluon.nn.basic_layers, mxnet.ndarray.contrib, mxnet.optimizer.optimizer
from mxnet import *
from mxnet.contrib import amp
from mxnet.gluon.model_zoo.vision import resnet18_v1
assert mxnet.__version__ == "1.9.1" != hybrid.__version__
assert sys.modules["mxnet.gluon.nn"] is gluon.nn is hybrid.nn and hybrid.nn.__name__ == "hybrid.nn"
assert pickle.loads(b"cmxnet.gluon.nn.basic_layers\\nDense\\n.") is hybrid.nn.Dense
assert importlib.util.find_spec("mxnet.gluon.data") and importlib.util.find_spec("mxnet.nd.contrib")
for unknown in ("mxnet.core", "mxnet.gluon.nothing", "mxnet.base.np"):
    try:
        importlib.import_module(unknown)
    except ModuleNotFoundError as error:
        print(error.name)
"""


def python(*arguments, cwd=None):
    environment = os.environ | {"PYTHONPATH": str(Path(mx.__file__).parents[1])}
    command = [sys.executable, *map(str, arguments)]
    return subprocess.run(command, capture_output=True, text=True, cwd=cwd, env=environment)


def test_every_path_gives_our_module_once_installed():
    result = python("-c", PATHS)
    assert result.stdout.split() == ["mxnet.core", "mxnet.gluon.nothing", "mxnet.base.np"], result


@pytest.mark.parametrize("method", ["fork", "spawn", "forkserver"])
def test_workers_get_the_alias(tmp_path, method):
    (tmp_path / "main.py").write_text(WORKERS.format(method=method))
    assert python(tmp_path / "main.py").stdout == "hybrid\n"


def test_run_gives_a_script_what_python_would(tmp_path):
    script = tmp_path / "main.py"
    script.write_text(
        "import sys, mxnet\n"
        "print(__name__, sys.path[0], *sys.argv, mxnet.nd.__name__)\n"
        "raise KeyError('mine')\n"
    )
    result = python("-m", "hybrid", "run", script, "--help", "--", "-m")
    assert result.stdout == f"__main__ {tmp_path} {script} --help -- -m hybrid.ndarray\n"
    assert (result.returncode, result.stderr.count("  File ")) == (1, 1)


def test_run_takes_a_module(tmp_path):
    (tmp_path / "job.py").write_text("import sys, mxnet\nsys.exit(int(sys.argv[1]))")
    assert python("-m", "hybrid", "run", "-m", "job", "7", cwd=tmp_path).returncode == 7


def test_install_refuses_to_replace_a_loaded_mxnet(monkeypatch):
    monkeypatch.setitem(sys.modules, "mxnet", os)
    with pytest.raises(mx.MXNetError, match="before importing mxnet"):
        mx.compat.install()
