"""A test-time training layer updates its fast weights chunk by chunk, with an orthogonalised step."""

import time

import torch


def orthogonalise(step):
    step = step / (step.norm(dim=(1, 2), keepdim=True) + 1e-6)
    for _ in range(5):
        gram = step @ step.mT
        step = 1.5 * step - 0.5 * gram @ step
    return step


@torch.compile(backend="aot_eager")
def fast_weight_layer(weights, queries, keys, values, chunk=8):
    outputs = []
    for start in range(0, queries.shape[1], chunk):
        part = slice(start, start + chunk)
        outputs.append(queries[:, part] @ weights)
        error = values[:, part] - keys[:, part] @ weights
        weights = weights + 0.1 * orthogonalise(keys[:, part].mT @ error)
    return torch.cat(outputs, 1)


def program():
    torch.manual_seed(0)
    weights = torch.randn(2, 8, 8, requires_grad=True)
    for _ in range(2):
        start = time.perf_counter()
        fast_weight_layer(weights, *torch.randn(3, 2, 192, 8)).mean().backward()
        print(f"step took {time.perf_counter() - start:.2f} s")


if __name__ == "__main__":
    program()
