"""A sampler ranks the chosen tokens with a function that is compiled for any batch size."""

import torch


@torch.compile(dynamic=True, backend="eager")
def rank_of(scores, chosen):
    return (scores >= chosen).sum(-1)


def program():
    torch.manual_seed(0)
    for requests in (8, 5, 3, 1, 6, 1):
        scores = torch.randn(requests, 50).log_softmax(-1)
        chosen = scores.gather(1, torch.randint(0, 50, (requests, 1)))
        print(rank_of(scores, chosen))


if __name__ == "__main__":
    program()
