import pytest
import torch

from bayesqa import InputError
from bayesqa.predictors.organnet.network.device_config import DeviceConfig


@pytest.fixture(params=["CUDA error: no kernel image is available for execution on the device", "CUDA out of memory"])
def gpu_error(request, monkeypatch):
    def raise_error(*arguments, **keywords):
        raise RuntimeError(f"{request.param}\nFor debugging...")

    monkeypatch.setattr(torch.cuda, "is_available", lambda: True)
    monkeypatch.setattr(torch, "ones", raise_error)
    return request.param


def test_auto_falls_back_from_unusable_gpu_with_notice(gpu_error, caplog):
    assert DeviceConfig.from_name("auto").device.type == "cpu"
    assert caplog.messages == [f"torch cannot use the GPU ({gpu_error}). Continuing on the CPU."]


def test_unusable_gpu_is_refused_when_required(gpu_error):
    with pytest.raises(InputError, match=gpu_error):
        DeviceConfig.from_name("cuda")
