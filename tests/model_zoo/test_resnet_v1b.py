import math

import huggingface_hub
import numpy as np
import pytest
import safetensors.numpy

import hybrid as mx
import model_zoo


def pytorch_resnet18():
    """PyTorch's names and shapes. Each tensor is filled with its own number."""
    shapes = {"fc.weight": (1000, 512), "fc.bias": (1000,)}

    def add(conv, norm, outputs, inputs, size):
        shapes[f"{conv}.weight"] = (outputs, inputs, size, size)
        shapes[f"{norm}.num_batches_tracked"] = ()
        for role in ("weight", "bias", "running_mean", "running_var"):
            shapes[f"{norm}.{role}"] = (outputs,)

    add("conv1", "bn1", 64, 3, 7)
    for stage, width in enumerate((64, 128, 256, 512), 1):
        for block, inputs in (f"layer{stage}.0", max(64, width // 2)), (f"layer{stage}.1", width):
            add(f"{block}.conv1", f"{block}.bn1", width, inputs, 3)
            add(f"{block}.conv2", f"{block}.bn2", width, width, 3)
            if inputs != width:
                add(f"{block}.downsample.0", f"{block}.downsample.1", width, inputs, 1)
    return {name: np.full(shape, i, np.float16) for i, (name, shape) in enumerate(shapes.items())}


@pytest.fixture
def download(tmp_path, monkeypatch):
    path = tmp_path / "model.safetensors"
    monkeypatch.setattr(huggingface_hub, "hf_hub_download", lambda *args, **kwargs: str(path))
    return path


@pytest.mark.parametrize(  # The counts are those that torchvision publishes.
    ("name", "count"), [("resnet18_v1b", 11_689_512), ("ResNet50_v1b", 25_557_032)]
)
def test_number_of_trained_parameters(name, count):
    params = model_zoo.get_model(name).collect_params().values()
    assert sum(math.prod(p.shape) for p in params if p.grad_req != "null") == count


def test_prefixed_names_are_gluoncvs():
    net = model_zoo.get_model("resnet50_v1b")
    assert net.layer2[0].conv1.weight.name == "resnetv1b_layers2_conv0_weight"
    assert net.layer2[1].conv1.weight.name == "resnetv1b_layers2_conv3_weight"
    assert net.layer2[0].downsample[1].gamma.name == "resnetv1b_down2_batchnorm0_gamma"


def test_options_reach_the_layers():
    net = model_zoo.get_model("resnet18_v1b", classes=3, last_gamma=True, use_global_stats=True)
    net.initialize("zeros")
    with mx.autograd.train_mode():
        assert net(mx.nd.ones((1, 3, 32, 32))).shape == (1, 3)
    block = net.layer1[0]
    assert (block.bn1.gamma.data()[0].asscalar(), block.bn2.gamma.data()[0].asscalar()) == (1, 0)
    assert net.bn1.running_var.data()[0].asscalar() == 1


def test_pytorch_tensors_reach_their_layers(download):
    tensors = pytorch_resnet18()
    safetensors.numpy.save_file(tensors, download)
    net = model_zoo.get_model("resnet18_v1b", pretrained=True)
    for param, name in [
        (net.fc.bias, "fc.bias"),
        (net.layer4[1].conv2.weight, "layer4.1.conv2.weight"),
        (net.layer2[0].downsample[1].gamma, "layer2.0.downsample.1.weight"),
        (net.bn1.beta, "bn1.bias"),
    ]:
        assert np.array_equal(param.data().asnumpy(), tensors[name])
    assert net.classes[0] == "tench"


def test_damaged_download_is_named(download):
    download.write_bytes(b"not weights")
    with pytest.raises(mx.MXNetError, match=r"model\.safetensors is damaged"):
        model_zoo.get_model("resnet18_v1b", pretrained=True)


def test_refusals():
    with pytest.raises(ValueError, match=r"'resnet19'.*resnet18_v1b"):
        model_zoo.get_model("resnet19")
    with pytest.raises(ValueError, match="1000 classes"):
        model_zoo.get_model("resnet18_v1b", pretrained=True, classes=10)
