"""Draws speed-ups as an SVG bar chart on a logarithmic axis."""

import math
from collections.abc import Sequence
from html import escape

WIDTH, LEFT, RIGHT, TOP, ROW = 760, 250, 50, 56, 18
GAIN, LOSS, INK, GRID = "#2a6fb0", "#c8553d", "#222", "#ddd"
TICKS = (0.1, 0.2, 0.5, 1, 2, 5, 10, 20, 50, 100, 200, 500)


def text(x: float, y: float, words: str, anchor: str = "start") -> str:
    return f'<text x="{x:.0f}" y="{y:.0f}" text-anchor="{anchor}">{escape(words)}</text>'


def svg(title: str, bars: Sequence[tuple[str, str, float]]) -> str:
    """Each bar has a class, a name and a ratio, and starts at 1."""
    ratios = [ratio for _, _, ratio in bars]
    low, high = math.log(min([1, *ratios]) / 1.2), math.log(max([2, *ratios]))
    bottom = TOP + ROW * len(bars)

    def place(ratio: float) -> float:
        return LEFT + (math.log(ratio) - low) / (high - low) * (WIDTH - LEFT - RIGHT)

    parts = ['<rect width="100%" height="100%" fill="white"/>', text(12, 22, title)]
    for tick in (tick for tick in TICKS if low <= math.log(tick) <= high):
        x, colour = place(tick), INK if tick == 1 else GRID
        parts.append(f'<path d="M{x:.0f} {TOP - 4}V{bottom}" stroke="{colour}"/>')
        parts.append(text(x, TOP - 10, f"{tick:g}x", "middle"))
    for i, (group, name, ratio) in enumerate(bars):
        y, (start, end) = TOP + ROW * i, sorted((place(1), place(ratio)))
        if i == 0 or bars[i - 1][0] != group:
            parts.append(text(12, y + 12, group))
        parts += [
            text(LEFT - 8, y + 12, name, "end"),
            f'<rect x="{start:.0f}" y="{y + 2}" width="{end - start:.0f}" height="{ROW - 5}"'
            f' fill="{GAIN if ratio >= 1 else LOSS}"/>',
            text(end + 5, y + 12, f"{ratio:.{2 if ratio < 10 else 0}f}"),
        ]
    head = (
        f'<svg xmlns="http://www.w3.org/2000/svg" width="{WIDTH}" height="{bottom + 12}"'
        f' font-family="sans-serif" font-size="12" fill="{INK}">'
    )
    return "\n".join([head, *parts, "</svg>\n"])
