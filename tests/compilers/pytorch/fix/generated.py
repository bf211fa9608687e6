"""Draws the body of a function for each rewrite. Many of them are written to tempt it into a mistake.

A body may use the parameters `x`, `y`, `ids`, `rate`, `flag` and the globals of `surroundings`.
"""

import logging
import sys
import types
import warnings

import torch


class Pair(torch.autograd.Function):
    forward = staticmethod(lambda context, first, second: first * 2 + second)
    backward = staticmethod(lambda context, gradient: (gradient * 2, gradient))


class SamePair(Pair):
    forward = staticmethod(lambda context, first, second: first * 2 + second if first is second else first - second)


class Backoff(logging.Logger):
    """Its methods have the names of logging."""

    def __init__(self, seen):
        super().__init__("backoff")
        self.seen = seen

    def error_backoff(self, *args):
        self.seen.append("backoff")

    info = error_backoff

    @property
    def ticket(self):
        self.seen.append("ticket")
        return len(self.seen)


def surroundings(trains):
    seen = []

    def bump(tensor):
        with torch.no_grad():
            return tensor.add_(1)

    def note(value):
        seen.append(value.detach().clone() if isinstance(value, torch.Tensor) else value)
        return value

    return {
        "w": torch.full((1,), 1.5, requires_grad=trains),
        "table": torch.arange(4.0),
        "seen": seen,
        "args": [7],
        "state": types.SimpleNamespace(total=torch.ones(1), warning=note, count=0),
        "bump": bump,
        "note": note,
        "log": logging.Logger("job", logging.CRITICAL),
        "backoff": Backoff(seen),
        "Pair": Pair,
        "SamePair": SamePair,
        "sink": types.SimpleNamespace(write=seen.append),
        "sys": sys,
        "warnings": warnings,
        "F": torch.nn.functional,
    }


def either(rng, tame, hostile, odds=0.3):
    return rng.choice(hostile if rng.random() < odds else tame)


def value(rng, depth=2):
    """Mostly of the shape of `x`."""
    if not depth or rng.random() < 0.3:
        return either(rng, ["x"], ["h", "h", "y", "w", "x.sum()"], 0.15)
    tame = ["{} * 2", "{} - 1", "-{}", "{} / 4", "{} + {}", "({}).relu()", "({}).abs()", "({}).clamp(max=1)"]
    hostile = ["{} * w", "{} * {}", "({}).sin()", "({}).sqrt()", "{} / {}", "{} * 0.5", "{} * rate", "{} // 2", "0 * w"]
    hostile += ["torch.zeros_like({})", "({}).detach()", "{} + torch.rand(1)", "note({})", "{} + table[ids].sum()", "0"]
    hostile += ["({}).view(-1)", "{} * (1 / rate)", "{} - x.max()", "{} + ids.sum()", "F.dropout({} * 1.0)", "{} > 0"]
    return either(rng, tame, hostile, 0.15).format(*(f"({value(rng, depth - 1)})" for _ in range(2)))


def condition(rng):
    plain = ["x.sum() > 0", "x.isfinite().all()", "not h.isnan().any()", "(x < 0).any()", "x.max() > 1", "ids.sum()"]
    plain += [rng.choice(["x.max().item() > 1", "(x < 0).any().item()", "x.min().item() <= 0.5", "x.item() > 0"])]
    joined = ["{} and {}", "{} or {}", "not ({} and {})", "flag and {}", "{} or flag", "rate and {}", "not flag or {}"]
    joined += ["(ids < 4).all() and (table[ids] > 0).all()", "x.numel() > 0 and x.min() < 0", "{} and note(x).any()"]
    joined += ["{} and torch.rand(()) > 0.5", "(x[None, :1] > 0)", "rate != 0 and x.sum() > 1 / rate"]
    return either(rng, ["{}"], joined).format(rng.choice(plain), rng.choice(plain))


def branch(rng):
    test, yes, no = condition(rng), value(rng), value(rng)
    changed = rng.choice(["z * 2", "z * w", "torch.zeros_like(z)"])
    said = either(rng, ["print('odd', x.shape)", "log.debug('odd')"], ["print(z)", "backoff.info(1)", "print(bump(x))"])
    forms = [
        f"HERE if {test}:\n    z = {yes}\nelse:\n    z = {no}",
        f"z = {rng.choice(['x', 'h'])}\nHERE if {test}:\n    z = {changed}",
        f"HERE z = ({yes}) if {test} else ({no})",
        f"HERE if {test}:\n    return {yes}\nreturn {no}",
        f"z = x\nHERE if {test}:\n    {said}\n    z = z.nan_to_num()\n    {rng.choice(['log.info(1)', said])}",
    ]
    made = either(rng, ["z.clone()", "torch.zeros_like(z)"], ["z.view(-1)", "z.contiguous()"])
    longer = [
        f"z = {rng.choice('xh')}\nHERE if {test}:\n    z = {made}\n    z[z > 1] = 0.5",
        f"z = x\nHERE if {test}:\n    k = {made}\n    k[ids] = y.sum()\n    z = z + k",
        f"HERE if {test}:\n    z = {yes}\n    z = z + 1\nelse:\n    z = {no}",
        f"HERE if {test}:\n    z = {yes}\n    y = h.sqrt()\nelse:\n    z = {no}\n    y = h * 2\nnote(y)",
        f"global kept\nHERE if {test}:\n    kept = x * 3\n    z = {yes}\nelse:\n    z = {no}",
        f"z = x\nfor _ in range(2):\n    HERE if {test}:\n        y = y + 1\n        z = z + y.sum()",
        f"HERE if {test}:\n    state.total = x * w\nelse:\n    state.total = state.total + 1\nz = state.total",
        f"HERE z = bump(x if {test} else x * 2)",
        f"z = x\nHERE if {test}:\n    for n in range(len(ids)):\n        k = z * n\n        z = k + {yes}",
        f"z = k = x\nHERE if {test}:\n    for n in range(len(ids)):\n        k = y * n\n        z = z + k\nnote(k)",
        f"z, n = x, 7\nHERE if {test}:\n    for n in range(len(ids)):\n        z = {rng.choice('yz')} * 2\nnote(n)",
    ]
    form = either(rng, forms, longer, 0.2)
    after = either(
        rng,
        [""],
        [
            "bump(z)\n",
            "if flag:\n    z += 1\n",
            "if not flag:\n    z[:1] = 5\n",
            "note(z is x)\n",
            "if not flag:\n    bump(z)\n",
        ],
    )
    return f"h = x * w\n{form}" + ("" if "return" in form else f"\n{after}return z")


def guarded(rng):
    """The recorded call has something, and most others have nothing."""
    some = rng.choice(["mask.any()", "mask.sum() > 0", "count >= 1", "len(picked)", "picked.numel() != 0", "count"])
    nothing = rng.choice(["not mask.any()", "count == 0", "(~mask).all()", "int(count) < 1", "not picked.numel()"])
    tame = ["h[mask].mean()", "(h * mask).sum() / count", "F.mse_loss(h[mask], x[mask] + 1)", "(h * h).sum() / count"]
    tame += ["w.sum() * picked.mean()", "(h.sqrt() * mask).sum() / mask.sum()", "picked.sum() / len(picked)"]
    hostile = ["picked.max()", "picked[0]", "note(h).sum()", "h.sum() * (1 / len(picked))", "h / count", "x[ids].sum()"]
    hostile += ["picked.view(len(picked), -1).sum()", "h.sum() + torch.rand(())", "h.sum() * int(picked.mean())"]
    term, more = (either(rng, tame, hostile, 0.15) for _ in range(2))
    plain = either(
        rng, ["h.sum() * 0", "0.0", "h.new_zeros(())"], ["h.sqrt().sum()", "None", "x", "note(h).sum()"], 0.15
    )
    forms = [
        f"HERE if {nothing}:\n    return {plain}\nreturn {term}",
        f"HERE if {nothing}:\n    {either(rng, ['print(x)'], ['note(x)'])}\n    return {plain}\nreturn {term}",
        f"HERE if {some}:\n    k = h * 2\n    return k.sum() / count + {term}, x\nelse:\n    return {plain}, x",
        f"HERE if {some}:\n    k = {term}\n    z = z + k * k\nreturn z",
        f"HERE if {some}:\n    z += {term}\n    z -= {more}\nreturn z",
        f"HERE if {some}:\n    k = {term}\nelse:\n    k = {plain}\nreturn k, z",
        f"for _ in range(2):\n    HERE if {nothing}:\n        continue\n    z = z * 2 + {term}\nreturn z",
        f"k = h * 1\nHERE if {some}:\n    k[mask] = h[mask].sqrt() * {either(rng, ['2'], [term])}\nreturn k",
    ]
    tempting = [
        f"HERE if {nothing}:\n    return {plain}\nh = h[mask]\nreturn h.mean()",
        f"HERE if {some}:\n    mask = ~mask\n    z = z + {term}\nreturn z",
        f"k = z\nHERE if {some}:\n    z = z + {term}\nbump(z)\nreturn k",
        f"k = h * 1\nHERE if {some}:\n    k[~mask] = 0\nreturn k",
        f"k = h * 1\nHERE if {nothing}:\n    k[mask] = 0\n    z = {plain}\nreturn k, z",
        f"for _ in range(2):\n    if flag:\n        HERE if {nothing}:\n            continue\n    z = z + 1\nreturn z",
        f"if flag:\n    HERE if {nothing}:\n        return {plain}\n    z = z + {term}\nreturn z",
        f"for _ in range(2):\n    HERE if {some}:\n        z = z + {term}\n        continue\n    z = z * 3\nreturn z",
    ]
    start = "h = x * w\nmask = (x > 1) & flag\ncount, picked, z = mask.sum(), h[mask], h.sum()"
    return f"{start}\n{either(rng, forms, tempting, 0.2)}"


def totalled(rng):
    tame = ["h.sum().item()", "h.mean().item() * len(x)", "(x * 3).sum().item() * rate"]
    hostile = ["h[:1].item()", "h.sum().item() * x", "note(h).sum().item()", "h.sum().item() / rate"]
    after = either(rng, ["state.loss", "f'{state.loss}'"], ["getattr(state, 'loss')", "x; state.loss = x"])
    added = f"state.loss {rng.choice('+-')}= {either(rng, tame, hostile)}"
    return f"h = x * w\nstate.loss = {either(rng, ['0.5'], ['0', 'x.sum()'])}\nHERE {added}\nz = {after}\nreturn z"


METER = """class Meter:
    def __init__(self):
        self.sum, self.n = 0.5, 1
    def update(self, value, n=1):
        self.sum += value * n
        self.n += n
        {}
    def mean(self):
        return self.sum / self.n
state.meter = twin = Meter()
kept, history, boxes = vars(twin), seen, [args]"""


def metered(rng):
    number = either(
        rng, ["z.item()", "float(h.mean())", "h.sum().item() * rate"], ["note(z).item()", "z", "twin.n"], 0.2
    )
    tame = ["state.meter.update({})", "state.meter.update({}, n=len(x))", "state.count += {}", "seen.append({})"]
    tame += ["args[0] = max(args[0], {})", "state.meter.update({})\nstate.meter.update(rate)"]
    line = either(rng, tame, ["state.warning({})", "state.total += {}", "seen.append(flag and {})"], 0.1).format(number)
    hostile = ["rate = state.count + args[0] + len(seen)", "if not flag:\n    rate = twin.sum", "rate = twin.mean()"]
    hostile += ["if not flag:\n    rate = len(history) + boxes[0][0]"] * 2
    hostile += ["note(rate)", "state.meter = Meter()", "args[0] += state.count", "rate = getattr(state, 'count')"]
    after = either(rng, ["bump(z)", "rate = 2", "state.total = h.sum()"], hostile)
    meter = METER.format(either(rng, ["self.last = value"], ["note(value)", "state.count += 1"], 0.15))
    return f"h = x * w\nz = h.sum()\nHERE {line}\n{after}\nreturn z * rate\nBELOW {meter}"


def _caught(rng, check):
    kind = rng.choice(["ValueError", "AssertionError", "Exception", "(OSError, RuntimeError)", "OSError"])
    inner = "\n    ".join(check.split("\n"))
    hostile = [
        f"try:\n    {inner}\nexcept {kind}:\n    return x * 0",
        f"def checked():\n    {inner}\ntry:\n    checked()\nexcept {kind}:\n    return x * 0",
        f"import contextlib\nwith contextlib.suppress({kind}):\n    {inner}\n    x = x + 1",
        f"{check}\nCALLER try:\n    return CALL\nexcept {kind}:\n    return None",
    ]
    body, _, caller = rng.choice([check] * 4 + hostile).partition("\nCALLER ")
    return f"h = x * w\n{body}\nreturn x * 2" + (f"\nCALLER {caller}" if caller else "")


def raising(rng):
    tame = ["ValueError('bad')", "RuntimeError", "TypeError(f'{x.sum()} \"at\" fault')"]
    error = either(rng, tame, ["ValueError(note('bad'))", "StopIteration", "SystemExit(0)"])
    said = either(rng, ["", ", 'bad'", ", f'{x.sum()}'"], [", note('bad')"])
    forms = [f"HERE if {condition(rng)}:\n    raise {error}", f"HERE assert {condition(rng)}{said}"]
    return _caught(rng, rng.choice(forms))


def asserting(rng):
    return _caught(rng, f"HERE assert ({condition(rng)}) and ({condition(rng)}), {either(rng, ['1'], ['note(1)'])}")


def logged(rng):
    tame = ["print('large', x.shape)", "log.warning('%s', x.sum().item())", "text = f'{rate:.2f}'\n    print(text)"]
    tame += ["log.info('%s', x.float().sum().cpu().item())"]
    tame += ["print(len(x), file=sys.stderr)", "if flag:\n        log.info('at {}'.format(rate))"]
    hostile = [
        "backoff.error_backoff()",
        "backoff.info('x')",
        "state.warning(x)",
        "print(bump(x))",
        "print(x, file=sink)",
    ]
    hostile += ["log.info(note(1))", "print(backoff.ticket)", "print(torch.rand(1))", "rate = 5", "log.setLevel(1)"]
    hostile += ["text = seen\n    text += ['a']", "if note(flag):\n        print(1)", "print(args.pop())"]
    test = either(rng, ["x.sum() > 0", "x.isnan().any() or flag"], ["bump(x).sum() > 0", "torch.rand(()) > 0.5"])
    shadowed = either(rng, [""], ["print = note\n"])
    return f"{shadowed}HERE if {test}:\n    {either(rng, tame, hostile)}\nreturn x * rate + log.level"


def handed_on(rng):
    before = either(rng, [""], ["if flag:\n    return x\n", "x = x + 1\n", "rate += 1\n", "def note(value): pass\n"])
    last = either(rng, ["note(z)", "note(x)", "bump(z)", "note(rate)"], ["note(args)", "note(len(locals()))"])
    caller = either(
        rng, [""], ["\nCALLER if flag:\n    return CALL\nother = fast\nreturn other(x, y, ids, rate, flag)"]
    )
    return f"{before}z = x * 2\nHERE {last}\nreturn z{caller}"


def written(rng):
    made = either(
        rng,
        ["z = x * 2", "h = x + 1\nz = h.view(-1)", "z = x.clone()"],
        ["z = x", "z = x[:2]", "z = note(x)", "z = x.float()"],
    )
    between = either(
        rng, ["", "k = z.sum()\n"], ["seen.append(z)\n", "v = z.view(-1)\n", "v = [z] + [1]\n", "v = +z\n"]
    )
    tame = [
        "z += 1",
        "z *= 2",
        "z -= x",
        "z.mul_(3).add_(1)",
        "z[:1] = 4",
        "z = z.relu_()",
        "z = F.relu(z, inplace=True)",
    ]
    hostile = ["z += y", "z *= w", "z /= 2", "z.add_(1).mul_(z)", "v = z.add_(1)", "z += 0.5", "seen += [1]", "z *= z"]
    hostile += [
        "v = (x * 2).add_(bump(z.add_(1)))",
        "state.total += 1",
        "z.add_(bump(z))",
        "z.clamp_(max=0.5)",
        "z /= torch.tensor(8.0).sqrt()",
    ]
    body = f"{made}\n{between}HERE {either(rng, tame, hostile)}\nreturn z, x"
    return body + "".join(
        f", {name}" for name in "hv" if f"\n{name} =" in f"\n{body}".replace("HERE ", "") and rng.random() < 0.5
    )


def applied(rng):
    function = either(rng, ["Pair"], ["SamePair"])
    given = either(rng, ["x, x", "h, h"], ["rate, rate", "x, h"])
    return f"h = x * w\nHERE z = {function}.apply({given})\nreturn z, h"


def strided(rng):
    made = rng.choice(["HERE z = x[::2]\n", "z = x[::2]\nHERE k = z * 2\n", "h = x * 2\nHERE z = h[::2]\n"])
    hostile = [
        "bump(z)\n",
        "bump(x)\n",
        "if not flag:\n    z.mul_(2)\n",
        "note(z.stride())\n",
        "if not flag:\n    z[:] = 1\n",
    ]
    return f"{made}{either(rng, [''], hostile)}return z + 1, x"


def hoisted(rng):
    tame = [f"HERE z = {value(rng)}", f"HERE state.total = z = {value(rng)}", f"HERE z = x if flag else {value(rng)}"]
    hostile = [
        "if flag:\n    k = x * 2\nHERE z = k if flag else x",
        "HERE get = lambda: h + 1\nh = h * 2\nz = get()",
        "HERE parts = (h * n for n in range(2))\nh = h * 2\nz = sum(parts)",
        "HERE z = x + len(locals())",
        "def table(value):\n    return value * 3\nHERE z = table(x) if callable(table) else x",
        "z = x\nHERE state.count += note(1)",
    ]
    return f"h = x * w\n{either(rng, tame, hostile)}\nreturn z"


def argument(rng):
    """What a function may do with `x` that tells it from a copy, or from a leaf."""
    hostile = ["bump(x)", "if not flag:\n    x.mul_(2)", "note(x.stride())", "if not flag:\n    y = x\n    y += 1"]
    hostile += ["note(x is y)", "if not flag:\n    torch.neg(x.detach(), out=x)"]
    return f"{either(rng, ['pass'], hostile)}\nh = x * w\nHERE return ({value(rng)}) + w"


def numbered(rng):
    tame = ["x * rate", "x + rate * 2", "rate - x", "x / rate", "x * (1 - rate) + y * rate", "x * -rate"]
    hostile = [
        "ids * rate",
        "x.sum() * rate",
        "x * (1 / rate)",
        "x * (rate // 2)",
        "x * rate**70",
        "x * rate + note(rate)",
    ]
    hostile += ["x * rate if isinstance(rate, float) else x", "(x * rate, rate)", "x.clamp(max=rate)"]
    return f"HERE return {either(rng, tame, hostile)}"
