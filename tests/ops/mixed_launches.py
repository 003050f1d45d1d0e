"""Many launches of mixed shapes, back to back, which shows a rare race or hang."""

import torch

from tests.ops.products import is_product, planned


def check_mixed_launches(problems, draw, launches=10_000):
    """Repeat calls in a random order until they have launched that many products.

    A problem is a call that returns a tuple of tensors, and the tuple that it must equal.
    Ten calls run before any is compared, and the host never waits, so their launches overlap.
    """
    counts = [sum(map(is_product, planned(call))) for call, _ in problems]
    assert all(counts)
    differences = torch.zeros((), dtype=torch.int64, device="cuda")
    while launches > 0:
        turn = draw.choices(range(len(problems)), k=10)
        for index, results in [(index, problems[index][0]()) for index in turn]:
            launches -= counts[index]
            for result, expected in zip(results, problems[index][1], strict=True):
                differences += (result != expected).sum()
    assert int(differences) == 0
