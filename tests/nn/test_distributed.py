"""A patched model under torch.distributed. The processes talk over the loopback interface."""

import os
import socket
import subprocess
import sys

import pytest
import torch
from torch import distributed

from tests.nn import ranks
from tests.nn.small_models import assert_close, decoder, gradients, patched, tokens


def one_process(device):
    """The unpatched model's gradients for the whole batch, and its parameters after a step."""
    model = decoder(device)
    ranks.backward(model, tokens(device, rows=4))
    torch.optim.SGD(model.parameters(), ranks.RATE).step()
    return {"ddp": gradients(model), "fsdp": dict(model.named_parameters())}


def check(found, wanted):
    tensors, sources = found
    assert_close(tensors, wanted)
    assert "attention" in sources and "gemm" in sources


@pytest.fixture(scope="module")
def two_processes(tmp_path_factory):
    folder = tmp_path_factory.mktemp("ranks")
    with socket.create_server(("127.0.0.1", 0)) as free:
        port = free.getsockname()[1]
    torchrun = [sys.executable, "-m", "torch.distributed.run", "--nproc-per-node=2"]
    meeting = ["--master-addr=127.0.0.1", f"--master-port={port}", "--local-addr=127.0.0.1"]
    environment = os.environ | {"GLOO_SOCKET_IFNAME": "lo", "CUDA_VISIBLE_DEVICES": ""}
    command = [*torchrun, *meeting, ranks.__file__, str(folder)]
    subprocess.run(command, env=environment, check=True, timeout=600)
    return [torch.load(folder / f"{rank}.pt") for rank in range(2)]


@pytest.mark.slow
@pytest.mark.xdist_group("torchrun")
@pytest.mark.parametrize("wrapper", ["ddp", "fsdp"])
def test_two_processes_give_what_one_does(wrapper, two_processes):
    wanted = one_process("cpu")[wrapper]
    for found in two_processes:
        check(found[wrapper], wanted)


@pytest.mark.gpu
def test_a_step_under_fsdp_on_the_gpu(monkeypatch):
    monkeypatch.setenv("NCCL_SOCKET_IFNAME", "lo")
    distributed.init_process_group("nccl", store=distributed.HashStore(), rank=0, world_size=1)
    try:
        found = ranks.sharded_step(patched(decoder("cuda")), tokens("cuda", rows=4))
        check(found, one_process("cuda")["fsdp"])
    finally:
        distributed.destroy_process_group()
