"""Draws speed-ups as bars on a logarithmic axis."""

import math
from pathlib import Path

LEFT, WIDTH, ROW = 120, 480, 22


def draw(speedups, path):
    low, high = min(0.5, *speedups.values()), 1.6 * max(2, *speedups.values())
    height = ROW * len(speedups) + 56

    def x(value):
        return LEFT + WIDTH * math.log(value / low) / math.log(high / low)

    def text(left, top, words, anchor="middle"):
        return f'<text x="{left:.0f}" y="{top}" text-anchor="{anchor}">{words}</text>'

    parts = [text(LEFT + WIDTH / 2, 18, "Speed against the faster of JAX and torch.compile")]
    for tick in (t for t in (1, 2, 5, 10, 20, 50, 100) if t < high):
        colour = "#555" if tick == 1 else "#ddd"
        parts.append(f'<path d="M{x(tick):.0f} 28V{height - 24}" stroke="{colour}"/>')
        parts.append(text(x(tick), height - 8, f"{tick}x"))
    for row, (name, speedup) in enumerate(speedups.items()):
        top, (start, end) = 32 + ROW * row, sorted([x(1), x(speedup)])
        colour = "#2b6cb0" if speedup >= 1 else "#c53030"
        parts.append(
            f'<rect x="{start:.0f}" y="{top}" width="{end - start:.0f}" height="15" fill="{colour}"/>'
        )
        parts += [text(LEFT - 8, top + 12, name, "end"), text(end + 5, top + 12, f"{speedup:.1f}x", "start")]
    size = f'width="{LEFT + WIDTH + 20}" height="{height}"'
    head = f'<svg xmlns="http://www.w3.org/2000/svg" {size} font-family="sans-serif" font-size="12">'
    Path(path).write_text("\n".join([head, f'<rect {size} fill="white"/>', *parts, "</svg>\n"]))
