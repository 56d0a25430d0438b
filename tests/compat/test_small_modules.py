from unittest.mock import Mock

import pytest

import hybrid as mx


def test_a_registry_creates_by_name_alias_and_json():
    class Shape:
        def __init__(self, size=1):
            self.size = size

    @mx.registry.get_alias_func(Shape, "shape")("box")
    @mx.registry.get_register_func(Shape, "shape")
    class Square(Shape):
        pass

    create = mx.registry.get_create_func(Shape, "shape")
    made = create("SQUARE", 2), create('["box", {"size": 3}]'), create({"shape": "box"})
    assert [(type(x), x.size) for x in made] == [(Square, 2), (Square, 3), (Square, 1)]
    with pytest.raises(ValueError, match="no shape 'disc'"):
        create("disc")


def test_features_report_cuda_when_there_is_a_gpu():
    features = mx.runtime.Features()
    assert features.is_enabled("cuda") == (mx.context.num_gpus() > 0)
    assert not features["MKLDNN"].enabled


def test_bulk_restores_the_size():
    with mx.engine.bulk(10):
        assert mx.engine.set_bulk_size(20) == 10
    assert mx.engine.set_bulk_size(0) == 0


def test_a_logger_writes_each_message_once(tmp_path):
    for _ in range(2):
        logger = mx.log.get_logger(str(tmp_path), tmp_path / "log")
    logger.warning("hello")
    logger.handlers[0].close()
    assert (tmp_path / "log").read_text().count("hello") == 1


def test_the_memory_of_an_absent_gpu_is_refused_by_name():
    with pytest.raises(mx.MXNetError, match=r"gpu\(99\)"):
        mx.context.gpu_memory_info(99)


def test_contexts_have_mxnets_type_numbers():
    assert (mx.cpu(1).device_typeid, mx.gpu().device_typeid) == (1, 2)
    assert mx.Context.devtype2str[mx.Context.devstr2type["gpu"]] == "gpu"


def test_empty_cache_frees_the_pool_of_a_gpu_only(ctx, monkeypatch):
    pool = Mock()
    monkeypatch.setattr("cupy.get_default_memory_pool", lambda: pool, raising=False)
    ctx.empty_cache()
    assert pool.free_all_blocks.call_count == (ctx.device_type == "gpu")


def test_the_default_context_can_be_assigned():
    with mx.cpu(1):
        mx.Context.default_ctx = mx.cpu(2)
        assert mx.nd.ones(1).context == mx.Context.default_ctx == mx.cpu(2)
    assert mx.Context.default_ctx == mx.cpu()
