"""Sampling of the next note. Tokens are MIDI pitches."""

from dataclasses import dataclass

MAJOR = (0, 2, 4, 5, 7, 9, 11)


@dataclass
class Settings:
    key: int = 0
    temperature: float = 1.0
    top_p: float = 0.9
    repetition_penalty: float = 1.3


def next_note_probs(logits, melody, settings):
    logits = logits.clone()
    for note in set(melody[-4:].tolist()):
        if logits[note] > 0:
            logits[note] /= settings.repetition_penalty
        else:
            logits[note] *= settings.repetition_penalty

    off_key = [pitch for pitch in range(len(logits)) if (pitch - settings.key) % 12 not in MAJOR]
    logits[off_key] = -float("inf")

    ranked, order = (logits / settings.temperature).sort(descending=True)
    probs = ranked.softmax(-1)
    logits[order[probs.cumsum(-1) - probs > settings.top_p]] = -float("inf")
    return (logits / settings.temperature).softmax(-1)
