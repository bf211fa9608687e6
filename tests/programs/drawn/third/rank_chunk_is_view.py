"""A custom op gives a rank its share of the tokens, padding them only where it has to."""

import torch
import torch.nn.functional as F

RANKS = 2


@torch.library.custom_op("parallel::my_share", mutates_args=())
def my_share(tokens: torch.Tensor, rank: int) -> torch.Tensor:
    missing = -tokens.shape[0] % RANKS
    padded = F.pad(tokens, (0, 0, 0, missing)) if missing else tokens
    share = padded.shape[0] // RANKS
    return padded.narrow(0, rank * share, share)


@my_share.register_fake
def my_share_fake(tokens, rank):
    return tokens.new_empty((tokens.shape[0] + RANKS - 1) // RANKS, tokens.shape[1])


def experts(tokens):
    return my_share(tokens.relu(), 0) * 2


def program():
    torch.manual_seed(0)
    compiled = torch.compile(experts, backend="aot_eager")
    print(compiled(torch.randn(7, 4)).shape)
    print(compiled(torch.randn(8, 4)).shape)


if __name__ == "__main__":
    program()
