import gc
import os

import pytest
import torch
from hypothesis import settings

import hpclab
from hpclab.runtime import cpu

settings.register_profile("seeded", derandomize=True, deadline=None, database=None)
settings.load_profile("seeded")

cpu.skip_notice()
torch.set_num_threads(1)  # the tensors are small, and test processes run side by side
gc.set_threshold(*gc.get_threshold()[:2], 100)  # a full collection takes 0.3 s with torch loaded

if "NV_SANITIZER_INJECTION_PORT_BASE" in os.environ:  # compute-sanitizer sets it
    torch.backends.cuda.enable_cudnn_sdp(False)  # racecheck reports cuDNN's attention


def pytest_runtest_setup(item):
    if item.get_closest_marker("gpu") and not torch.cuda.is_available():
        pytest.skip("needs a GPU")
    if item.get_closest_marker("large") and torch.cuda.mem_get_info()[1] < 32 * 2**30:
        pytest.skip("needs a GPU with 32 GiB")


def pytest_itemcollected(item):
    if item.get_closest_marker("large"):  # one at a time
        item.add_marker(pytest.mark.xdist_group("large"))


@pytest.fixture(params=["cpu", pytest.param("cuda", marks=pytest.mark.gpu)])
def device(request):
    """Each back end in turn: the emulator, then the GPU."""
    return torch.device(request.param)


@pytest.fixture
def on_hopper(request):
    """Hopper's kernels: on the emulator, or on a GPU if it is one."""
    if request.node.get_closest_marker("gpu") and torch.cuda.get_device_capability() != (9, 0):
        pytest.skip("needs a Hopper GPU")
    with hpclab.target("sm_90"):
        yield


@pytest.fixture(autouse=True)
def exact_convolutions():
    """Hold float32 convolutions to float32's error, whatever an earlier test did to the setting."""
    torch.backends.cudnn.allow_tf32 = False
    assert torch.backends.cudnn.conv.fp32_precision != "tf32"


@pytest.fixture(autouse=True)
def give_back_gpu_memory():
    """Test processes share the GPU, so none may sit on what a large test left in its cache."""
    yield
    if torch.cuda.is_initialized() and torch.cuda.memory_reserved() > 2**30:
        torch.cuda.empty_cache()
