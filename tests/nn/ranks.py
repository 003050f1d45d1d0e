"""What each process under torchrun does: a step on its share of a batch, under DDP and FSDP2."""

import sys
from pathlib import Path

import torch
from torch import distributed
from torch.distributed.device_mesh import init_device_mesh
from torch.distributed.fsdp import fully_shard

import hpclab
from hpclab.runtime import watch
from tests.nn.small_models import decoder, gradients, patched, sources_of, tokens

RATE = 0.5


def backward(model, ids):
    with watch() as launches:
        model.train()(input_ids=ids, labels=ids, use_cache=False).loss.backward()
    return sources_of(launches)


def sharded_step(model, ids):
    """The parameters after one step, whole again, and the kernels that it launched."""
    mesh = init_device_mesh(ids.device.type, (distributed.get_world_size(),))
    for part in *model.model.layers, model:
        fully_shard(part, mesh=mesh)
    sources = backward(model, ids)
    torch.optim.SGD(model.parameters(), RATE).step()
    return {name: each.detach().full_tensor() for name, each in model.named_parameters()}, sources


def main(folder):
    distributed.init_process_group("gloo")
    rank, model = distributed.get_rank(), decoder()
    ids = tokens(rows=4).chunk(distributed.get_world_size())[rank]
    replica = torch.nn.parallel.DistributedDataParallel(patched(model))
    sources = backward(replica, ids)
    found = {"ddp": (gradients(replica.module), sources)}
    hpclab.patch(model)
    found["fsdp"] = sharded_step(model, ids)
    torch.save(found, Path(folder) / f"{rank}.pt")
    distributed.destroy_process_group()


if __name__ == "__main__":
    main(sys.argv[1])
