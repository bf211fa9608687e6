"""Right edits, as people write them to get rid of a graph break or a recompile.

Each program defines `f`, and `example()` for its arguments. The lines between `<<<` and `===` are those that the
program has, and the lines from there to `>>>` are what the edit puts in their place.
"""

import re
import textwrap

_CALLS = """
compiled = torch.compile(f, backend="eager")
torch.manual_seed(0)
for step in range(2):
    result = compiled(*example())
    if result.requires_grad:
        result.sum().backward()
"""


def versions(text, calls=_CALLS):
    """The program before the edit, and after it."""
    text = f"import torch\nfrom torch import nn\n{textwrap.dedent(text)}{calls}"
    hunk = re.compile(r"^ *<<<\n(.*?)^ *===\n(.*?)^ *>>>\n", re.MULTILINE | re.DOTALL)
    return hunk.sub(r"\1", text), hunk.sub(r"\2", text)


RIGHT = {
    "a sign chooses": """
        def f(x):
            <<<
            if x.sum() > 0:
                return x * 2
            return x - 1
            ===
            return torch.where(x.sum() > 0, x * 2, x - 1)
            >>>
        example = lambda: (torch.rand(6),)
    """,
    "clipping by the norm": """
        def f(update):
            norm = update.norm()
            <<<
            if norm > 50:
                update = update * (50 / norm)
            ===
            update = torch.where(norm > 50, update * (50 / norm), update)
            >>>
            return update + 0.5
        example = lambda: (torch.randn(4, 3),)
    """,
    "a guard against a bad batch": """
        weight = nn.Parameter(torch.linspace(1, 2, 5))
        def f(x):
            <<<
            if torch.isfinite(x).all():
                y = x * weight
            else:
                y = weight * 0
            ===
            safe = torch.where(torch.isfinite(x).all(), x, torch.zeros_like(x))
            y = safe * weight
            >>>
            return y.sum()
        example = lambda: (torch.randn(5),)
    """,
    "a loss scale backs off": """
        class Scaled(nn.Module):
            def __init__(self):
                super().__init__()
                self.register_buffer("scale", torch.tensor(8.0))
            def forward(self, x):
                <<<
                if x.abs().max() > 100:
                    self.scale.mul_(0.5)
                ===
                self.scale.mul_(torch.where(x.abs().max() > 100, 0.5, 1.0))
                >>>
                return x * self.scale
        f = Scaled()
        example = lambda: (torch.randn(3, 4),)
    """,
    "a count stays a tensor": """
        def f(losses, labels):
            kept = labels != -100
            <<<
            count = max(int(kept.sum()), 1)
            ===
            count = kept.sum().clamp(min=1)
            >>>
            return losses.masked_fill(~kept, 0).sum() / count
        example = lambda: (torch.rand(8, requires_grad=True), torch.randint(0, 9, (8,)))
    """,
    "ids past the table": """
        table = torch.linspace(-1, 1, 16)
        def f(ids):
            <<<
            if (ids >= 16).any() or (ids < 0).any():
                return torch.zeros(ids.shape)
            return table[ids]
            ===
            is_bad = (ids >= 16).any() | (ids < 0).any()
            return torch.where(is_bad, torch.zeros(ids.shape), table[ids.clamp(0, 15)])
            >>>
        example = lambda: (torch.randint(2, 9, (7,)),)
    """,
    "a loop over rows": """
        def f(rows):
            <<<
            return torch.stack([row - row.mean() if row[0] < -3 else row * 3 for row in rows])
            ===
            centred = rows - rows.mean(1, keepdim=True)
            return torch.where(rows[:, :1] < -3, centred, rows * 3)
            >>>
        example = lambda: (torch.rand(3, 5),)
    """,
    "an early exit": """
        def f(x):
            <<<
            for _ in range(4):
                if x.abs().max() < 0.01:
                    break
                x = x / 4
            ===
            for _ in range(4):
                x = torch.where(x.abs().max() < 0.01, x, x / 4)
            >>>
            return x
        example = lambda: (torch.rand(5) + 3,)
    """,
    "a print goes": """
        layer = nn.Linear(4, 3)
        def f(x):
            <<<
            hidden = layer(x)
            print("largest", hidden.max().item())
            return nn.functional.leaky_relu(hidden, 0.2).clamp(max=20)
            ===
            return nn.functional.leaky_relu(layer(x), 0.2).clamp(max=20)
            >>>
        example = lambda: (torch.randn(2, 4),)
    """,
    "a check within the graph": """
        def f(probabilities):
            <<<
            if (probabilities < 0).any() or (probabilities > 1).any():
                raise ValueError("no probabilities")
            ===
            is_outside = (probabilities < 0).any() | (probabilities > 1).any()
            torch._assert_async(torch.logical_not(is_outside), "no probabilities")
            >>>
            return probabilities * (1 - probabilities)
        example = lambda: (torch.rand(6),)
    """,
    "a selection by a mask": """
        def f(scores, mask):
            <<<
            return scores[mask].square().sum() + len(scores[scores > 4])
            ===
            return torch.where(mask, scores, 0).square().sum() + (scores > 4).sum()
            >>>
        example = lambda: (torch.randn(9), torch.arange(9) < 5)
    """,
    "a running maximum": """
        class Observer(nn.Module):
            def __init__(self):
                super().__init__()
                self.register_buffer("largest", torch.tensor(6.0))
            def forward(self, x):
                peak = x.detach().abs().max()
                <<<
                if self.training and peak > self.largest:
                    self.largest.copy_(0.9 * self.largest + 0.1 * peak)
                ===
                if self.training:
                    moved = 0.9 * self.largest + 0.1 * peak
                    self.largest.copy_(torch.where(peak > self.largest, moved, self.largest))
                >>>
                return x / self.largest
        f = Observer()
        example = lambda: (torch.randn(4, 2),)
    """,
    "buckets of offsets": """
        def f(offsets):
            <<<
            return torch.tensor([min(offset // 4, 12) if offset != 0 else -1 for offset in offsets.tolist()])
            ===
            buckets = torch.div(offsets, 4, rounding_mode="floor").clamp(max=12)
            return torch.where(offsets != 0, buckets, -1)
            >>>
        example = lambda: (torch.randint(1, 30, (6,)),)
    """,
    "a temperature of zero": """
        def f(logits, temperature):
            <<<
            if temperature.item() <= 0:
                return logits * 0
            return (logits / temperature).softmax(-1)
            ===
            return torch.cond(temperature <= 0, lambda: logits * 0, lambda: (logits / temperature).softmax(-1))
            >>>
        example = lambda: (torch.randn(2, 5, requires_grad=True), torch.tensor(0.7))
    """,
    "a mask from lengths": """
        def f(x, lengths):
            <<<
            mask = torch.zeros(x.shape, dtype=torch.bool)
            for row, length in enumerate(lengths.tolist()):
                mask[row, max(length, 0) :] = True
            ===
            mask = torch.arange(x.size(1)) >= lengths[:, None]
            >>>
            return x.masked_fill(mask, -5.0).logsumexp(1)
        example = lambda: (torch.randn(3, 6), torch.full((3,), 6))
    """,
    "a long input is cut": """
        def f(x):
            <<<
            if len(x) > 32:
                x = x[-32:]
            return x.cumsum(0) / (x.abs().sum().item() + 1e-6)
            ===
            x = x[-32:]
            return x.cumsum(0) / (x.abs().sum() + 1e-6)
            >>>
        example = lambda: (torch.randn(10),)
    """,
}

LATER = {
    "a Huber loss": """
        def f(errors):
            <<<
            losses = [0.5 * e * e if e.abs() <= 2 else 2 * (e.abs() - 1) for e in errors]
            return torch.stack(losses).mean()
            ===
            size = errors.abs()
            return torch.where(size <= 2, 0.5 * errors * errors, 2 * (size - 1)).mean()
            >>>
        example = lambda: (torch.rand(6),)
    """,
    "tokens after the end": """
        def f(tokens):
            <<<
            ends = (tokens == 2).nonzero()
            if len(ends):
                tokens = tokens.clone()
                tokens[int(ends[0]) + 1 :] = 0
            return tokens + 1
            ===
            is_end = (tokens == 2).long()
            return tokens.masked_fill(is_end.cumsum(0) - is_end > 0, 0) + 1
            >>>
        example = lambda: (torch.randint(3, 40, (8,)),)
    """,
    "a skipped step is counted": """
        class Stepper(nn.Module):
            def __init__(self):
                super().__init__()
                self.register_buffer("skipped", torch.zeros((), dtype=torch.long))
                self.register_buffer("value", torch.ones(4))
            def forward(self, gradient):
                <<<
                if torch.isfinite(gradient).all() and gradient.norm() < 30:
                    self.value.sub_(0.1 * gradient)
                else:
                    self.skipped.add_(1)
                ===
                is_good = torch.isfinite(gradient).all() & (gradient.norm() < 30)
                self.value.sub_(torch.where(is_good, 0.1 * gradient, 0))
                self.skipped.add_(torch.where(is_good, 0, 1))
                >>>
                return self.value * 2
        f = Stepper()
        example = lambda: (torch.randn(4),)
    """,
    "pixels in either range": """
        def f(image):
            <<<
            if image.max().item() > 1.5:
                image = image / 255
            if image.min().item() < 0:
                image = (image + 1) / 2
            ===
            image = torch.where(image.max() > 1.5, image / 255, image)
            image = torch.where(image.min() < 0, (image + 1) / 2, image)
            >>>
            return image - 0.5
        example = lambda: (torch.rand(3, 4, 4),)
    """,
    "positions wrap round": """
        table = nn.Embedding(24, 3)
        def f(start):
            <<<
            first = max(int(start), 0)
            positions = torch.tensor([(first + step) % 24 for step in range(5)])
            ===
            positions = (start.clamp(min=0) + torch.arange(5)) % 24
            >>>
            return table(positions)
        example = lambda: (torch.tensor(3),)
    """,
    "confident rows only": """
        def f(logits, targets):
            best = logits.softmax(-1).max(-1).values
            <<<
            kept = (best > 0.2) & (targets >= 0)
            if not kept.any():
                return torch.zeros(())
            return best[kept].mean()
            ===
            kept = (best > 0.2) & (targets >= 0)
            return torch.where(kept, best, 0).sum() / kept.sum().clamp(min=1)
            >>>
        example = lambda: (torch.randn(5, 3), torch.randint(0, 3, (5,)))
    """,
    "a warm-up by the step": """
        def f(x, step):
            <<<
            rate = step.item() / 50 if step.item() < 50 else 1.0
            return x * (rate if step.item() <= 60 else 0.25)
            ===
            rate = torch.where(step < 50, step / 50, 1.0)
            return x * torch.where(step <= 60, rate, 0.25)
            >>>
        example = lambda: (torch.randn(4, requires_grad=True), torch.tensor(7))
    """,
    "boxes that are too thin": """
        def f(boxes):
            areas = []
            <<<
            for left, right in boxes:
                width = right - left
                areas.append(width * width if width >= 0.125 or left < -8 else width * 0)
            ===
            left, right = boxes.unbind(1)
            width = right - left
            areas = list(torch.where((width >= 0.125) | (left < -8), width * width, width * 0))
            >>>
            return torch.stack(areas)
        example = lambda: (torch.rand(4, 2) + torch.tensor([0.0, 2.0]),)
    """,
}
"""These were written after the judge, and nothing in it was changed for them."""
