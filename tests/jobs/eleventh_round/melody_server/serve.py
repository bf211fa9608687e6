"""Continue the opening bars in each request, keeping to its key."""

import torch
from sampling import Settings, next_note_probs
from transformers import GPT2Config, GPT2LMHeadModel, StaticCache, set_seed

CONTEXT = 32
REQUESTS = [
    ([60, 62, 64, 65], Settings()),
    ([67, 71, 74, 72, 71, 69], Settings(key=7, temperature=0.7)),
    ([62, 66, 69, 74, 73], Settings(key=2, temperature=1.2, top_p=0.8)),
    ([65, 69, 72, 70, 69, 67, 65], Settings(key=5, temperature=0.9)),
]


@torch.compile
def decode_step(model, melody, cache, settings):
    logits = model(melody[None, -1:], past_key_values=cache, use_cache=True).logits
    return next_note_probs(logits[0, -1], melody, settings)


@torch.no_grad()
def continue_melody(model, cache, opening, settings, notes=8):
    cache.reset()
    melody = torch.tensor(opening)
    model(melody[None, :-1], past_key_values=cache, use_cache=True)
    rng = torch.Generator().manual_seed(sum(opening))
    for _ in range(notes):
        probs = decode_step(model, melody, cache, settings)
        melody = torch.cat([melody, torch.multinomial(probs, 1, generator=rng)])
    return melody[len(opening) :].tolist()


def main():
    set_seed(17)
    config = GPT2Config(
        vocab_size=96,
        n_positions=CONTEXT,
        n_embd=32,
        n_layer=1,
        n_head=2,
        initializer_range=0.2,
        bos_token_id=0,
        eos_token_id=0,
    )
    model = GPT2LMHeadModel(config).eval()
    cache = StaticCache(config=config, max_cache_len=CONTEXT)
    for opening, settings in REQUESTS:
        print(f"OUT key {settings.key}", continue_melody(model, cache, opening, settings))


if __name__ == "__main__":
    main()
