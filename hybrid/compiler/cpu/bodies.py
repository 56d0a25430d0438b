"""Generated C for a kernel's body: a loop over rows, and a vector loop over columns."""

import math
from collections.abc import Sequence
from typing import Literal

from hybrid.compiler import printer
from hybrid.compiler.cpu.bounds import with_plain_bounds
from hybrid.compiler.cpu.build import Unit
from hybrid.compiler.cpu.host import level2_bytes, thread_count
from hybrid.compiler.cpu.moments import WideSum
from hybrid.compiler.cpu.steps import Code, Data, source, struct
from hybrid.compiler.kernel import Body
from hybrid.compiler.structs import Struct
from hybrid.compiler.views import View
from hybrid.core.dtypes import TRAITS, DType, is_float
from hybrid.core.value import Shape

TOTALS = 512  # The most kept elements whose running totals a task holds, for each reduction.
_LANES = 16  # Separate totals along a row, so that the sum can be a vector loop.
# Columns a multiple of this many bytes apart fall in so few cache sets that they evict each other.
_CLASHING_STEP = 1024
_RUN = 64  # Elements between prefetches.
_LINE, _FETCH_DISTANCE = 64, 4096  # In bytes.

# What the `tile` argument holds: a template's results, finished totals, or running totals for
# each column or for each row.
Tile = Literal["results", "totals", "column totals", "row totals"]
Loops = Sequence[tuple[int, Shape]]

_FUNCTION = """
{head}(const uintptr_t *at, const Index *row_steps, const Index *col_steps,
          Index rows, Index cols, void *tile, Index tile_step) {{
  {setup}
  for (Index r = 0; r < rows; r++) {{
    {row}
  }}
}}
"""
# A template's rows are a few vectors long, so setting up a loop of unknown length would dominate.
_BY_WIDTH = """
void body(const uintptr_t *at, const Index *row_steps, const Index *col_steps,
          Index rows, Index cols, void *tile, Index tile_step) {{
  if (cols == {usual}) block(at, row_steps, col_steps, rows, {usual}, tile, tile_step);
  else block(at, row_steps, col_steps, rows, cols, tile, tile_step);
}}
"""
_STAGED_FUNCTION = """
void body(const uintptr_t *at, const Index *row_steps, const Index *col_steps,
          Index rows, Index all_cols, void *tile, Index tile_step) {{
  enum {{ HIGH = 16, WIDE = 64 }};
  {setup}
  for (Index top = 0; top < rows; top += HIGH)
    for (Index left = 0; left < all_cols; left += WIDE) {{
      const Index end = top + HIGH < rows ? top + HIGH : rows;
      const Index cols = left + WIDE < all_cols ? left + WIDE : all_cols;
      for (Index r = top; r < end; r++) {{
        {row}
      }}
      for (Index c = left; c < cols; c++) {{
        {column}
      }}
    }}
}}
"""
_MERGE = """
void merge(void *into, const void *from, Index count) {{
  for (Index c = 0; c < count; c++) {{
    {lines}
  }}
}}
"""
_units: dict[tuple[object, ...], Unit] = {}


def loop_struct(
    body: Body, rows: Loops, cols: tuple[int, Shape], tile: Tile, usual: int = 0
) -> tuple[Struct, Unit]:
    """A `Loop` over these coalesced axes, and the source of its body.

    `usual` is the number of columns that most calls bring, if that is known.
    """
    body, views, (width, col_strides) = with_plain_bounds(body), body.views, cols
    # Only whether a stride is 0, 1, 2 or something else is fixed in the source.
    kinds = tuple(stride if stride in (0, 1, 2) else None for stride in col_strides)
    if width == 1:
        kinds = (1,) * len(views)
    staged = _clashing_stores(body, rows[-1][1], col_strides) if tile == "results" else ()
    follows = tuple(_view_before(views, i) if kind == 2 else None for i, kind in enumerate(kinds))
    fetched = _worth_fetching(body, kinds) if width >= _RUN // 2 else ()
    key = (printer.signature(body), kinds, follows, tile, staged, fetched, usual)
    if key not in _units:
        prelude = source("body.h") + printer.read_source("scalar.h")
        _units[key] = Unit(prelude + _print(body, kinds, follows, tile, staged, fetched, usual))
    sizes = [view.buffer.itemsize for view in views]
    loop = struct(
        "runtime.h",
        "Loop",
        body=Code(_units[key], "body"),
        operands=len(views),
        rank=len(rows),
        cols=width,
        extents=Data([extent for extent, _ in rows]),
        refs=Data(views),
        col_steps=Data([s * n for s, n in zip(col_strides, sizes, strict=True)]),
        row_steps=Data([s * n for _, strides in rows for s, n in zip(strides, sizes, strict=True)]),
    )
    return loop, _units[key]


def _clashing_stores(body: Body, row_strides: Shape, col_strides: Shape) -> tuple[int, ...]:
    """The views that a template would write badly row by row, such as NCHW maps of 32 by 32."""
    return tuple(
        i
        for i, (_, view) in enumerate(body.stores, len(body.loads))
        if body.given
        and 0 < row_strides[i] < col_strides[i]
        and col_strides[i] * view.dtype.itemsize % _CLASHING_STEP == 0
    )


def _worth_fetching(body: Body, kinds: Sequence[int | None]) -> tuple[int, ...]:
    """The views that a loop streams through, if together they outgrow the cores' own caches.

    Left to itself, a core has too few of their lines on the way, and none while it computes.
    Templates fetch for their hooks.
    """
    size = math.prod(body.shape)
    streamed = {
        i: size * view.dtype.itemsize
        for i, view in enumerate(body.views)
        if kinds[i] == 1 and view.buffer.size >= size and not printer.is_counter(body, i)
    }
    is_far = sum(streamed.values()) > level2_bytes() * thread_count()
    return tuple(streamed) if is_far and not body.given else ()


def _view_before(views: Sequence[View], i: int) -> int | None:
    """The one that lies an element earlier, as a real part does. Together they fill vectors."""
    earlier = views[i]._replace(offset=views[i].offset - 1)
    return views.index(earlier) if earlier in views and views[i].offset % 2 else None


def _total_type(dtype: DType) -> str:
    return "double" if is_float(dtype) else "long long"


def _print(
    body: Body,
    kinds: Sequence[int | None],
    follows: Sequence[int | None],
    tile: Tile,
    staged: Sequence[int],
    fetched: Sequence[int],
    usual: int,
) -> str:
    """The stores to `staged` views wait in a block, which is then written column by column."""
    setup, row, column = [], [], []
    for i, (view, kind) in enumerate(zip(body.views, kinds, strict=True)):
        counter, stored = printer.is_counter(body, i), TRAITS[view.dtype].stored
        pointer = "Index" if counter else f"{stored} *"
        setup.append(f"const uintptr_t at{i} = at[{i}], row_step{i} = row_steps[{i}];")
        if kind is None:
            size = "" if counter else f" / (Index)sizeof({stored})"
            setup.append(f"const Index col_step{i} = col_steps[{i}]{size};")
        if i in staged:
            setup.append(f"{stored} staged{i}[HIGH][WIDE];")
            home = f"(({pointer})(at{i} + r * row_step{i}))[c * col_step{i}]"
            column.append(f"for (Index r = top; r < end; r++) {home} = {_waiting(i)};")
        else:
            row.append(f"{pointer} const p{i} = ({pointer})(at{i} + r * row_step{i});")

    def element(i: int) -> str:
        if i in staged:
            return _waiting(i)
        offset = {0: "0", 1: "c", 2: "2 * c", None: f"c * col_step{i}"}[kinds[i]]
        if (before := follows[i]) is not None:
            i, offset = before, offset + " + 1"
        return f"p{i} + {offset}" if printer.is_counter(body, i) else f"p{i}[{offset}]"

    def given(i: int) -> str:
        if tile == "results":
            return f"((const {TRAITS[body.given[i]].stored} *)tile)[r * tile_step + c]"
        return f"((const {_total_type(body.given[i])} *)tile)[{i * TOTALS} + r * tile_step + c]"

    loads = list(zip(printer.print_loads(body, element), kinds, strict=False))
    row += [line for line, kind in loads if kind == 0]
    inner = printer.print_given(body, given) + [line for line, kind in loads if kind != 0]
    inner += printer.print_steps(body, element)
    if staged:
        row += _vector_loop(body, inner, first="left")
        return _STAGED_FUNCTION.format(
            setup=printer.indent(setup, 1),
            row=printer.indent(row, 4),
            column=printer.indent(column, 4),
        )
    if tile == "row totals":
        row += _row_reduction(body, inner, _prefetches(body, fetched, _LANES))
    elif fetched:
        row += _fetching_loop(body, inner, _prefetches(body, fetched, _RUN))
    else:
        row += _vector_loop(body, inner)
    text = _FUNCTION.format(
        head="INLINE void block" if usual else "void body",
        setup=printer.indent(setup, 1),
        row=printer.indent(row, 2),
    )
    text += _BY_WIDTH.format(usual=usual) if usual else ""
    return text + _print_merge(body) if body.reduced else text


def _waiting(i: int) -> str:
    return f"staged{i}[r - top][c - left]"


def _block(head: str, lines: Sequence[str]) -> list[str]:
    return [head + " {", *("  " + line for line in lines), "}"]


def _total(body: Body, i: int, block: str, index: str) -> str:
    register, _ = body.reduced[i]
    return f"(({_total_type(body.dtypes[register])} *){block})[{i * TOTALS} + {index}]"


def _take_in(body: Body, totals: Sequence[str], elements: Sequence[str] = ()) -> list[str]:
    lines = []
    for i, (register, how) in enumerate(body.reduced):
        squares = isinstance(how, WideSum) and how.squares
        element = f"(double)v{register} * v{register}" if squares else f"v{register}"
        taken = elements[i] if elements else element
        lines.append(printer.accumulate(how, body.dtypes[register], totals[i], taken))
    return lines


def _vector_loop(body: Body, inner: list[str], first: str = "0", end: str = "cols") -> list[str]:
    totals = [_total(body, i, "tile", "c") for i in range(len(body.reduced))]
    return [
        "#pragma omp simd",
        *_block(f"for (Index c = {first}; c < {end}; c++)", inner + _take_in(body, totals)),
    ]


def _prefetches(body: Body, fetched: Sequence[int], count: int) -> list[str]:
    """For `count` elements from `first` on."""
    return [
        f"__builtin_prefetch((const char *)(p{i} + first) + {_FETCH_DISTANCE + at}, 0, 2);"
        for i in fetched
        for at in range(0, count * body.views[i].dtype.itemsize, _LINE)
    ]


def _fetching_loop(body: Body, inner: list[str], prefetches: list[str]) -> list[str]:
    """A prefetch inside the vector loop would keep it scalar, so the row goes by short runs."""
    end = f"const Index end = first + {_RUN} < cols ? first + {_RUN} : cols;"
    run = [*prefetches, end, *_vector_loop(body, inner, "first", "end")]
    return _block(f"for (Index first = 0; first < cols; first += {_RUN})", run)


def _row_reduction(body: Body, inner: list[str], prefetches: list[str]) -> list[str]:
    lanes = [f"lanes{i}[lane]" for i in range(len(body.reduced))]
    declared, started = [], []
    for i, (register, how) in enumerate(body.reduced):
        declared.append(f"{_total_type(body.dtypes[register])} lanes{i}[{_LANES}];")
        started.append(f"{lanes[i]} = {printer.identity(how, body.dtypes[register])};")
    one = ["const Index c = first + lane;", *inner, *_take_in(body, lanes)]
    each_lane = f"for (Index lane = 0; lane < {_LANES}; lane++)"
    whole = [*prefetches, "#pragma omp simd", *_block(each_lane, one)]
    totals = [_total(body, i, "tile", "r") for i in range(len(lanes))]
    return [
        *declared,
        *_block(each_lane, started),
        "Index first = 0;",
        *_block(f"for (; first + {_LANES} <= cols; first += {_LANES})", whole),
        *_block("for (Index lane = 0; first + lane < cols; lane++)", one),
        *_block(each_lane, _take_in(body, totals, lanes)),
    ]


def _print_merge(body: Body) -> str:
    into, others = (
        [_total(body, i, name, "c") for i in range(len(body.reduced))] for name in ("into", "from")
    )
    started = [
        f"{total} = {printer.identity(how, body.dtypes[register])};"
        for total, (register, how) in zip(into, body.reduced, strict=True)
    ]
    lines = _block("if (from)", _take_in(body, into, others)) + _block("else", started)
    return _MERGE.format(lines=printer.indent(lines, 2))
