#!/usr/bin/env python3
"""Draw the results of compare.py as an SVG bar chart.

chart.py results.json docs/speed.svg
"""

import argparse
import re
import sys
from collections.abc import Iterator, Sequence
from html import escape
from pathlib import Path

from results import LLAMA_CPP, THINBIT, Figure, Results, passes

WIDTH, MARGIN = 760, 12
BARS_START, LONGEST_BAR = 320, 310
BAR, ROW_GAP, HEADING = 15, 9, 32
# The background is the page's, so each colour has a contrast of 4 or more on white and near-black.
INK, BLUE, ORANGE, GREEN = "#737c87", "#2b7de9", "#c8620a", "#1f8f55"
COLOURS = {THINBIT: BLUE, LLAMA_CPP: INK}


def text(x: float, y: float, content: str, style: str = "") -> str:
    return f'<text x="{x:.0f}" y="{y:.0f}"{style and " " + style}>{escape(content)}</text>'


def document(title: str, height: int, parts: Sequence[str]) -> str:
    opening = (
        f'<svg xmlns="http://www.w3.org/2000/svg" width="{WIDTH}" height="{height}" '
        f'viewBox="0 0 {WIDTH} {height}" role="img" fill="{INK}" font-size="13" '
        'font-family="Helvetica, Arial, sans-serif">'
    )
    heading = text(MARGIN, 22, title, 'font-size="15" font-weight="bold"')
    return "\n".join([opening, f"<title>{escape(title)}</title>", heading, *parts, "</svg>\n"])


def save(path: Path, svg: str) -> None:
    old = path.read_bytes() if path.is_file() else b""
    if old and not old.startswith(b"<svg"):
        raise ValueError(f"{path} is not an SVG chart, so it is not replaced")
    path.write_text(svg, encoding="utf-8")


def bar(x: float, y: float, length: float, engine: str) -> str:
    size = f'width="{max(length, 1):.1f}" height="{BAR - 2}" rx="2"'
    opacity = "" if engine == THINBIT else ' opacity=".6"'
    return f'<rect x="{x:.0f}" y="{y:.0f}" {size} fill="{COLOURS[engine]}"{opacity}/>'


def describe(figure: Figure) -> tuple[str, str]:
    """The heading of the figure's panel, and its own label."""
    count, *more = (int(number) for number in re.findall(r"\d+", figure.test))
    depth = f" at depth {more[0]:,}" if "@" in figure.test else ""
    if figure.test.startswith("pp"):
        return "Reading a prompt", f"{figure.file}, {count:,} tokens{depth}"
    if "x" in figure.test:
        return "Generating in several streams, total", f"{figure.file}, {more[0]} streams"
    return "Generating", figure.file + depth


def draw_row(figure: Figure, engines: Sequence[str], top: float, scale: float) -> Iterator[str]:
    middle = top + len(engines) * BAR / 2
    yield text(BARS_START - 10, middle + 3, describe(figure)[1], 'text-anchor="end"')
    for index, engine in enumerate(engines):
        if speed := figure.tokens_per_second.get(engine):
            y, label, style = top + index * BAR, f"{speed:,.0f}", ""
            if engine == THINBIT:
                style = f'fill="{COLOURS[engine]}" font-weight="bold"'
                if speedup := figure.speedup(engine):
                    label += f" ({speedup:.1f}×)"
            yield bar(BARS_START, y, speed * scale, engine)
            yield text(BARS_START + speed * scale + 6, y + BAR - 4, label, style)


def draw(results: Results) -> str:
    """A panel for each kind of test, with a scale of its own."""
    panels: dict[str, list[Figure]] = {}
    for figure in results.figures:
        if THINBIT in figure.tokens_per_second:
            panels.setdefault(describe(figure)[0], []).append(figure)
    if not panels:
        raise ValueError("the results hold no figure of thinbit's")
    engines = [e for e in COLOURS if any(e in f.tokens_per_second for f in results.figures)]

    parts = []
    for index, engine in enumerate(reversed(engines), 1):
        parts += [
            bar(WIDTH - 95 * index, 11, BAR, engine),
            text(WIDTH - 95 * index + 21, 22, engine),
        ]
    y = 26
    for heading, figures in panels.items():
        y += HEADING
        parts.append(text(MARGIN, y - 10, heading, 'font-weight="bold"'))
        fastest = max(f.tokens_per_second.get(e, 0) for f in figures for e in engines)
        for figure in figures:
            parts += draw_row(figure, engines, y, LONGEST_BAR / fastest)
            y += len(engines) * BAR + ROW_GAP
    return document(f"Tokens per second on {results.device.partition(' (')[0]}", y, parts)


def main() -> None:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument("results", type=Path)
    parser.add_argument("svg", type=Path)
    parser.add_argument("--only", nargs="+", metavar="FILTER", help="as compare.py takes them")
    args = parser.parse_args()
    try:
        results = Results.load(args.results)
        results.figures = [f for f in results.figures if passes(f.file, f.test, args.only)]
        save(args.svg, draw(results))
    except (OSError, ValueError) as error:
        sys.exit(f"error: {error}")


if __name__ == "__main__":
    main()
