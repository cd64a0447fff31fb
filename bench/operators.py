"""voxfit.ops' two cross-entropies against plain PyTorch, forward and backward."""

import resource
import sys
import time

import measure

JOBS = {"linear_cross_entropy": (4096, 768, 50_257), "margin_cross_entropy": (512, 192, 500_000)}


def work(name, side, device):
    import torch
    from torch.nn.functional import cross_entropy, normalize

    from voxfit import ops

    rows, width, classes = JOBS[name]
    x, weight = (
        torch.randn(count, width, device=device).div_(8).requires_grad_() for count in (rows, classes)
    )
    labels = torch.randint(classes, (rows,), device=device)

    def loss():
        if name == "linear_cross_entropy":
            if side == "voxfit":
                return ops.linear_cross_entropy(x, weight, None, labels)
            return cross_entropy(x @ weight.T, labels)
        if side == "voxfit":
            return ops.margin_cross_entropy(x, weight, labels)
        cosines, own = normalize(x) @ normalize(weight).T, labels[:, None]
        return cross_entropy(
            32 * cosines.scatter(1, own, (cosines.gather(1, own).acos() + 0.2).cos()), labels
        )

    def peak():
        if device == "cuda":
            return torch.cuda.max_memory_allocated()
        return resource.getrusage(resource.RUSAGE_SELF).ru_maxrss * 1024

    base, times = peak(), []
    for _ in range(2):
        start = time.perf_counter()
        torch.autograd.grad(loss(), [x, weight])[0].sum().item()
        times.append(time.perf_counter() - start)
    return min(times), peak() - base


def report(device):
    for name, shape in JOBS.items():
        print("\n{}: {} rows of {}, {:,} classes".format(name, *shape))
        for side in ("PyTorch", "voxfit"):
            (seconds, peak), _ = measure.run([sys.executable, __file__, name, side, device])
            print(f"  {side:<10}{seconds:8.3f} s{peak / measure.MIB:8.0f} MiB above the inputs")


if __name__ == "__main__":
    if sys.argv[1:]:
        measure.answer(lambda: work(*sys.argv[1:]))
    else:
        report("cpu")
