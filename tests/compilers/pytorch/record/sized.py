"""Programs whose guards on sizes torch rewrites. A comment names each guard that its line adds."""

import torch


def bounded_after_a_tie(rows, labels):
    total = rows + labels  # adds labels.size(0) == rows.size(0)
    if labels.size(0) < 300:  # adds rows.size(0) <= 299
        total = total * 2
    return total


def bounded_before_a_tie(rows, labels):
    if labels.size(0) <= 50:  # adds labels.size(0) <= 50
        rows = rows * 2
    return rows + labels  # adds rows.size(0) == labels.size(0)


def narrowed_in_steps(rows, labels):
    if rows.size(0) < 1000:
        rows = rows + 1
    if 3 * rows.size(0) < 1001:
        rows = rows + 1
    if rows.size(0) % 4 == 0:  # adds rows.size(0) % 4 == 0
        rows = rows + 1
    if rows.size(0) > 3:  # adds 4 <= rows.size(0)
        rows = rows + 1
    if 10 * rows.size(0) < 600:  # adds rows.size(0) <= 59
        rows = rows + 1
    if rows.size(0) != 9:  # adds rows.size(0) != 9
        rows = rows + 1
    return rows


def pinned_through_another(rows, labels):
    total = rows * labels
    if 2 * labels.size(0) == 16:  # adds rows.size(0) == 8, labels.size(0) == 8
        total = total + 1
    return total


def pinned_by_two_bounds(rows, labels):
    if rows.size(0) >= 8:
        rows = rows + 1
    if rows.size(0) < 9:  # adds rows.size(0) == 8
        rows = rows + 1
    return rows


def rewritten_by_a_later_pin(rows, labels):
    if rows.size(0) * labels.size(0) < 500:  # adds 8*rows.size(0) < 500
        rows = rows + 1
    return [rows + label for label in labels]  # adds labels.size(0) == 8


def halved(rows, labels):
    if rows.size(0) // 2 < 20:  # adds rows.size(0) <= 39
        rows = rows + 1
    if rows.size(0) + labels.size(0) != 80:  # adds rows.size(0) + labels.size(0) != 80
        rows = rows + 1
    return rows


def clamped(rows, labels):
    inner = (rows.size(0) - 1) // 2
    if torch.sym_max(1, inner) * rows.size(0) < 90:  # adds rows.size(0) * ((-1 + rows.size(0)) // 2) < 90
        rows = rows + 1
    if inner > 1:  # adds 5 <= rows.size(0)
        rows = rows + 1
    return [rows + label for label in labels]  # adds labels.size(0) == 8


PROGRAMS = [
    bounded_after_a_tie,
    bounded_before_a_tie,
    narrowed_in_steps,
    pinned_through_another,
    pinned_by_two_bounds,
    rewritten_by_a_later_pin,
    halved,
    clamped,
]


def call(function):
    """Equal sizes get a symbol each, as they do once they have changed between calls."""
    with torch.fx.experimental._config.patch(use_duck_shape=False):
        torch.compile(function, backend="eager", dynamic=True)(torch.ones(8), torch.ones(8))


if __name__ == "__main__":
    for program in PROGRAMS:
        call(program)
