"""Draws the ratios of the first table in docs/performance.md, as SVG on standard output."""

import math
import sys
from html import escape
from itertools import dropwhile, takewhile
from pathlib import Path

PAGE = Path(__file__).resolve().parent.parent / "docs" / "performance.md"
TICKS = (0.5, 1, 2, 4, 8, 16, 32)
LEFT, TOP, ROW, WIDTH, PER_DOUBLING = 230, 50, 22, 760, 82
FASTER, SLOWER, INK, GRID = "#2a7ab0", "#d9822b", "#222", "#ddd"


def first_table(page: str) -> list[dict[str, str]]:
    lines = dropwhile(lambda line: not line.startswith("|"), page.splitlines())
    table = takewhile(lambda line: line.startswith("|"), lines)
    titles, _, *rows = ([cell.strip(" `") for cell in line.split("|")[1:-1]] for line in table)
    return [dict(zip(titles, row, strict=True)) for row in rows]


def _x(ratio: float) -> int:
    return round(LEFT + PER_DOUBLING * math.log2(ratio / TICKS[0]))


def _text(x: int, y: int, anchor: str, text: str) -> str:
    return f'<text x="{x}" y="{y}" text-anchor="{anchor}" fill="{INK}">{escape(text)}</text>'


def _rectangle(x: int, y: int, width: int, height: int, colour: str) -> str:
    return f'<rect x="{x}" y="{y}" width="{width}" height="{height}" fill="{colour}"/>'


def _bar(top: int, row: dict[str, str]) -> list[str]:
    ratio, target = float(row["ratio"]), float(row["target"])
    start, end = sorted([_x(1), _x(ratio)])
    return [
        _text(LEFT - 20, top + 15, "end", row["workload"]),
        _rectangle(start, top + 4, end - start, ROW - 8, FASTER if ratio >= 1 else SLOWER),
        _rectangle(_x(target) - 1, top + 1, 2, ROW - 2, INK),
        _text(max(end, _x(target)) + 6, top + 15, "start", row["ratio"]),
    ]


def chart(rows: list[dict[str, str]]) -> str:
    height = TOP + ROW * len(rows) + 10
    title = "Times as fast as the best peer. The black mark is the target."
    parts = [_rectangle(0, 0, WIDTH, height, "white"), _text(LEFT, 20, "start", title)]
    for tick in TICKS:
        parts.append(_rectangle(_x(tick), TOP, 1, ROW * len(rows), GRID))
        parts.append(_text(_x(tick), TOP - 6, "middle", f"{tick:g}"))
    for index, row in enumerate(rows):
        parts += _bar(TOP + ROW * index, row)
    style = f'width="{WIDTH}" height="{height}" font-family="sans-serif" font-size="13"'
    return "\n".join([f'<svg xmlns="http://www.w3.org/2000/svg" {style}>', *parts, "</svg>\n"])


if __name__ == "__main__":
    sys.stdout.write(chart(first_table(PAGE.read_text())))
