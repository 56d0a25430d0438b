"""An explanation as SVG: boxes in running order, with a lane beside them for each longer edge."""

import textwrap
from collections.abc import Sequence
from typing import NamedTuple
from xml.etree.ElementTree import Element, SubElement, tostring

from hybrid.core.text import printable
from hybrid.nn.explain.explanation import Eager, Section, Step

# In pixels, for a monospaced font of 12.
_LETTER, _LINE, _PADDING, _GAP, _LANE, _MARGIN = 7.3, 16, 7, 18, 9, 12
_COLUMNS, _MOST_LINES, _MOST_LANES = 76, 6, 40
_INK, _FAINT = "#1f2937", "#6b7280"
_TEMPLATE, _LOOP, _EAGER, _INPUT = "#dbeafe", "#dcfce7", "#fed7aa", "#f3f4f6"


class _Box(NamedTuple):
    title: str
    details: str
    colour: str

    @property
    def lines(self) -> list[str]:
        title = textwrap.wrap(printable(self.title), _COLUMNS, max_lines=1, placeholder="...")
        details = printable(self.details)
        rest = textwrap.wrap(details, _COLUMNS, max_lines=_MOST_LINES, placeholder="...")
        return (title or [""]) + rest


def draw(heading: str, sections: Sequence[Section], eager: Sequence[Eager]) -> str:
    inside = {step for section in sections for step in section.steps}
    boxes = [_box(step) for step in eager if step not in inside]
    edges: list[tuple[int, int]] = []
    for section in sections:
        places: dict[Step | None, int] = {None: len(boxes)}
        places |= {step: i for i, step in enumerate(section.steps, len(boxes) + 1)}
        calls = f", called {section.calls} times" if section.calls > 1 else ""
        boxes += [_Box(section.block, section.inputs + calls, _INPUT), *map(_box, section.steps)]
        edges += [(places[x], places[step]) for step in section.steps for x in section.reads[step]]

    lanes = _lanes([(start, end) for start, end in edges if end > start + 1])
    left = _MARGIN + _LANE * (max(lanes.values(), default=-1) + 2)
    width = round(_COLUMNS * _LETTER) + 2 * _PADDING
    tops = [_MARGIN + 2 * _LINE]
    for box in boxes:
        tops.append(tops[-1] + len(box.lines) * _LINE + 2 * _PADDING + _GAP)
    heading = printable(heading)
    size = max(left + width, _MARGIN + round(len(heading) * _LETTER)) + _MARGIN, tops[-1]

    svg = _add(None, "svg", xmlns="http://www.w3.org/2000/svg", width=size[0], height=size[1])
    svg.attrib |= {"viewBox": f"0 0 {size[0]} {size[1]}", "font-family": "monospace"}
    svg.attrib |= {"font-size": "12", "fill": _INK}
    _add(svg, "rect", width="100%", height="100%", fill="white")
    _add(svg, "text", x=_MARGIN, y=_MARGIN + _LINE, font_weight="bold").text = heading
    for start, end in edges:
        bottom, top = tops[start + 1] - _GAP, tops[end]
        if end == start + 1:
            line, head = f"M{left + 40} {bottom}V{top}", f"M{left + 40} {top}l-4 -7h8z"
        else:
            lane = left - _LANE * (lanes[start, end] + 2)
            line = f"M{left} {bottom - _PADDING}H{lane}V{top + _PADDING}H{left}"
            head = f"M{left} {top + _PADDING}l-7 -4v8z"
        _add(svg, "path", d=line, fill="none", stroke=_FAINT)
        _add(svg, "path", d=head, fill=_FAINT)
    for box, top, below in zip(boxes, tops, tops[1:], strict=False):
        group, height = _add(svg, "g"), below - top - _GAP
        _add(group, "title").text = f"{printable(box.title)}\n{printable(box.details)}"
        frame = _add(group, "rect", x=left, y=top, width=width, height=height, rx=5)
        frame.attrib |= {"fill": box.colour, "stroke": _FAINT}
        for i, line in enumerate(box.lines):
            y, weight = top + _PADDING + i * _LINE + 12, "normal" if i else "bold"
            _add(group, "text", x=left + _PADDING, y=y, font_weight=weight).text = line
    return tostring(svg, encoding="unicode")


def _box(step: Step) -> _Box:
    if isinstance(step, Eager):
        cause = f"the code at {step.line} {step.reason}"
        return _Box(f"eager: {', '.join(step.names)}", cause, _EAGER)
    title = f"{step.number} {step.title} {list(step.shape)} {step.method}"
    is_product = step.name.startswith(("conv", "matmul"))
    return _Box(title, ", ".join(step.layers), _TEMPLATE if is_product else _LOOP)


def _lanes(edges: Sequence[tuple[int, int]]) -> dict[tuple[int, int], int]:
    """Edges from one box share a lane. Past the most lanes, others must too."""
    ends: dict[int, int] = {}
    for start, end in edges:
        ends[start] = max(end, ends.get(start, 0))
    free_from: list[int] = []
    lane_of = {}
    for start, end in sorted(ends.items()):
        lane = next((i for i, free in enumerate(free_from) if free <= start), len(free_from))
        free_from[lane : lane + 1] = [end]
        lane_of[start] = lane % _MOST_LANES
    return {(start, end): lane_of[start] for start, end in edges}


def _add(parent: Element | None, tag: str, **attributes: object) -> Element:
    named = {name.replace("_", "-"): str(value) for name, value in attributes.items()}
    return Element(tag, named) if parent is None else SubElement(parent, tag, named)
