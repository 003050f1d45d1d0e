"""The Hopper GEMM in each of its tilings, which small public calls would never choose."""

import itertools
import random
from functools import partial

import pytest
import torch

import hpclab
from hpclab.ops.gemm import hopper, hopper_tiling
from hpclab.ops.gemm.hopper_tiling import Tiling
from hpclab.runtime import watch
from tests.ops.exact_products import check_far_offsets, check_product
from tests.ops.mixed_launches import check_mixed_launches

BF16 = torch.bfloat16
TRANSPOSITIONS = ["RR", "RC", "CR", "CC"]
WIDE = Tiling(128, 224, 2, 1)
SMALL = Tiling(64, 64)

pytestmark = pytest.mark.usefixtures("on_hopper")


def check(tiling, sizes, layouts, device, splits=1, dtype=BF16, activation="none"):
    launch = partial(hopper.run, tiling=tiling, splits=splits)
    check_product(launch, sizes, layouts, dtype, device, activation)


@pytest.mark.sanitize
@pytest.mark.parametrize(("tiling", "layouts"), [(WIDE, "RR"), (SMALL, "CC")], ids=str)
def test_edges_in_every_dimension(tiling, layouts, device):
    """The last cluster's second block lies past the edge, and K laps the ring."""
    m = tiling.rows * tiling.cluster_rows + 12
    check(tiling, (2, m, tiling.columns + 16, 64 * tiling.stages + 12), layouts, device)


def test_warps_that_store_by_hand_go_on_to_another_tile(device):
    """Only some warps have rows to carry, so the others run ahead."""
    check(SMALL, (1, 130, 300, 64), "CC", device)


@pytest.mark.sanitize
def test_splits_apply_the_epilogue_once(device):
    check(SMALL, (2, 36, 20, 300), "RC", device, splits=3, activation="relu")


@pytest.mark.gpu
@pytest.mark.parametrize("tiling", hopper_tiling.TILINGS, ids=lambda each: each.name)
@pytest.mark.parametrize("layouts", TRANSPOSITIONS)
def test_every_tiling_in_every_layout(tiling, layouts):
    for sizes in (1, 2, 2, 2), (3, 260, 388, 1000), (1, 2500, 4104, 136):
        check(tiling, sizes, layouts, "cuda")


def test_a_rim_that_would_cost_a_wave_is_cut_off():
    def spans(m, n):
        return [(part.rows, part.columns) for part in hopper_tiling.cut((1, m, n, 64), 132)]

    assert spans(4096, 4096) == [(range(4096), range(4096))]
    assert spans(260, 260) == [(range(260), range(260))]
    assert spans(4100, 4104) == [
        (range(4096), range(4096)),
        (range(4096), range(4096, 4104)),
        (range(4096, 4100), range(4104)),
    ]


@pytest.mark.sanitize
def test_rims_meet_the_main_part(device, monkeypatch):
    spans = (range(256), range(256)), (range(256), range(256, 258)), (range(256, 257), range(258))
    parts = [hopper_tiling.Part(*span, SMALL, 1) for span in spans]
    monkeypatch.setattr(hopper_tiling, "cut", lambda *_: parts)
    check_product(hopper.launch, (2, 257, 258, 24), "CC", BF16, device)


@pytest.mark.gpu
def test_rims_keep_the_order_of_the_stream():
    """Each product reads all of the last one's result, and overwrites what that one read."""
    torch.manual_seed(0)
    size = 4104
    x = torch.randn(4100, size, dtype=BF16, device="cuda")
    order = torch.randperm(size, device="cuda")
    shuffle = torch.eye(size, dtype=BF16, device="cuda")[:, order].contiguous()

    def chain():
        y = x
        for _ in range(6):
            y = hpclab.matmul(y, shuffle)
        return y

    with watch() as launches:
        results = [chain()]
    assert len(launches) > 6
    graph = torch.cuda.CUDAGraph()
    with torch.cuda.graph(graph):
        results.append(chain())
    graph.replay()
    results.append(chain())
    expected = x
    for _ in range(6):
        expected = expected[:, order]
    assert all(torch.equal(result, expected) for result in results)


@pytest.mark.gpu
@pytest.mark.large
@pytest.mark.parametrize("layouts", ["RR", "CC"])
def test_offsets_past_32_bits(layouts):
    check_far_offsets(hopper.launch, (1, 136, 264, 72), layouts, BF16)


@pytest.mark.gpu
def test_ten_thousand_mixed_launches_give_the_same_bits():
    """Launches overlap, so each product also reads what the launch just before it wrote."""
    rng = random.Random(0)
    torch.manual_seed(0)
    sizes = [24, 72, 200, 520, 1032, 2056, 4104]
    chains = []

    def chain(x, weight):
        return (hpclab.matmul(hpclab.linear(x, weight), weight),)

    for _ in range(40):
        m, n, k = rng.choices(sizes, k=3)
        x, weight = (torch.randn(rows, k, dtype=BF16, device="cuda") for rows in (m, n))
        with watch() as launches:
            first = hpclab.linear(x, weight)
            expected = hpclab.matmul(first, weight)
        assert sum("hopper::matmul" in each.kernel.name for each in launches) >= 2
        exact = first.double() @ weight.double()
        assert (expected - exact).norm() < 2**-8 * exact.norm()
        chains.append((partial(chain, x, weight), (expected,)))
    check_mixed_launches(chains, rng)


def kernels_of(a, b):
    with watch() as launches:
        hpclab.matmul(a, b)
    return [launch.kernel.name for launch in launches]


def test_the_four_transpositions_need_no_copy():
    x = torch.empty(2048, 2048, dtype=BF16, device="meta")
    names = [kernels_of(a, b) for a, b in itertools.product([x, x.mT], repeat=2)]
    assert all(len(each) == 1 and each[0].startswith("hopper::matmul") for each in names)
    assert len(set(map(tuple, names))) == 4


def test_rows_that_tma_cannot_address_take_the_portable_kernel():
    x = torch.empty(129, 129, dtype=BF16, device="meta")
    assert not any("hopper" in name for name in kernels_of(x, x))
