"""Draws ratios as an SVG: a row for each workload, a bar for each allocator."""

import itertools
from collections.abc import Sequence
from html import escape

from .measure import Spread
from .report import Panel

# Colours that stay distinct to colour-blind readers. Ours is the strong one.
OUR_COLOURS = ("#d55e00", "#7a2e00", "#f0a35e")
PEER_COLOURS = ("#a6a6a6", "#3f7fb0", "#8ecae6", "#5fb89c", "#b9a0d0", "#c9c06a")

MARGIN_PX = 16
LABEL_PX = 110
PLOT_PX = 320
PANEL_PX = LABEL_PX + PLOT_PX + 50
BAR_PX = 8
GAP_PX = 11
TOP_PX = 84
RATIO_MAX = 2.0  # Longer bars are cut off, and labelled with their value.


def _text(x: float, y: float, text: str, attributes: str = "") -> str:
    return f'<text x="{x:.1f}" y="{y:.1f}" {attributes}>{escape(text)}</text>'


def _line(x1: float, y1: float, x2: float, y2: float, colour: str) -> str:
    return f'<path d="M{x1:.1f} {y1:.1f}L{x2:.1f} {y2:.1f}" stroke="{colour}"/>'


def _box(x: float, y: float, width: float, height: float, colour: str) -> str:
    return f'<rect x="{x:.1f}" y="{y:.1f}" width="{width:.1f}" height="{height}" fill="{colour}"/>'


def _length_px(ratio: float) -> float:
    return min(ratio, RATIO_MAX) / RATIO_MAX * PLOT_PX


def _bar(left: float, top: float, ratio: Spread, colour: str, is_ours: bool) -> list[str]:
    low, median, high = (_length_px(value) for value in (ratio.low, ratio.median, ratio.high))
    middle = top + (BAR_PX - 1) / 2
    shapes = [
        _box(left, top, median, BAR_PX - 1, colour),
        _line(left + low, middle, left + high, middle, "#222"),
    ]
    if is_ours or ratio.median > RATIO_MAX:
        style = f'font-size="9" fill="{colour if is_ours else "#555"}" font-weight="bold"'
        shapes.append(_text(left + high + 4, middle + 3, f"{ratio.median:.2f}", style))
    return shapes


def _panel(panel: Panel, left: float, colours: dict[str, str], ours: Sequence[str]) -> list[str]:
    row_px = len(colours) * BAR_PX + GAP_PX
    axis = left + LABEL_PX
    bottom = TOP_PX + len(panel.ratios) * row_px
    shapes = [_text(axis, TOP_PX - 28, panel.title, 'font-weight="bold"')]
    for tick in (0, 0.5, 1, 1.5, RATIO_MAX):
        x = axis + _length_px(tick)
        shapes.append(_line(x, TOP_PX - 5, x, bottom - 5, "#666" if tick == 1 else "#ddd"))
        shapes.append(_text(x, TOP_PX - 10, f"{tick:g}", 'text-anchor="middle" font-size="10"'))
    for row, (workload, ratios) in enumerate(panel.ratios.items()):
        top = TOP_PX + row * row_px
        shapes.append(
            _text(axis - 8, top + (row_px - GAP_PX) / 2 + 4, workload, 'text-anchor="end"')
        )
        for index, (name, colour) in enumerate(colours.items()):
            shapes += _bar(axis, top + index * BAR_PX, ratios[name], colour, name in ours)
    return shapes


def draw(panels: Sequence[Panel], ours: Sequence[str], peers: Sequence[str]) -> str:
    colours = dict(zip(ours, itertools.cycle(OUR_COLOURS)))
    colours.update(zip(peers, itertools.cycle(PEER_COLOURS)))
    shapes = []
    legend_px = MARGIN_PX
    for name, colour in colours.items():
        shapes += [_box(legend_px, 16, 12, 12, colour), _text(legend_px + 17, 26, name)]
        legend_px += 36 + 7 * len(name)
    for index, panel in enumerate(panels):
        shapes += _panel(panel, MARGIN_PX + index * PANEL_PX, colours, ours)

    row_count = max(len(panel.ratios) for panel in panels)
    width = max(legend_px, MARGIN_PX + len(panels) * PANEL_PX)
    height = TOP_PX + row_count * (len(colours) * BAR_PX + GAP_PX) + 26
    caption = "Shorter is better. Bars are medians; lines span the quartiles."
    shapes.append(_text(MARGIN_PX, height - 10, caption, 'font-size="11" fill="#555"'))
    opening = (
        f'<svg xmlns="http://www.w3.org/2000/svg" width="{width}" height="{height}" '
        f'viewBox="0 0 {width} {height}" font-family="sans-serif" font-size="12">'
    )
    return "\n".join([opening, _box(0, 0, width, height, "white"), *shapes, "</svg>", ""])
