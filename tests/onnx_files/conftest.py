import pytest


@pytest.fixture
def path(tmp_path):
    return tmp_path / "model.onnx"


@pytest.fixture(autouse=True)
def eager_operators_build_no_kernels(monkeypatch):
    monkeypatch.setenv("HYBRID_DISABLE", "eager")
