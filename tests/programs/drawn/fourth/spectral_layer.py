import torch


def project(signal, basis):
    return (signal @ basis).sin()


@torch.library.custom_op("spectral::response", mutates_args=())
def response(signal: torch.Tensor, basis: torch.Tensor) -> torch.Tensor:
    return project(signal, basis)


@response.register_fake
def _(signal, basis):
    value, _ = torch.func.vjp(lambda b: project(signal, b), basis)
    return value


@torch.compile(fullgraph=True, backend="aot_eager")
def energy(signal, basis):
    return response(signal, basis).square().sum()


print(energy(torch.randn(5, 6), torch.randn(6, 7)))
