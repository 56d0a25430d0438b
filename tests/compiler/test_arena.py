import itertools

import numpy as np
from hypothesis import given
from hypothesis import strategies as st

from hybrid.compiler.arena import Life, most_alive, place
from hybrid.compiler.cpu import allocator

lives = st.builds(
    lambda first, length, size: Life(first, first + length, size),
    *(st.integers(0, most) for most in (9, 4, 50)),
)


@given(st.lists(lives, max_size=20))
def test_blocks_that_are_alive_together_never_overlap(lives):
    starts, size = place(lives)
    taken = [
        set(itertools.product(range(life.first, life.last + 1), range(start, start + life.size)))
        for life, start in zip(lives, starts, strict=True)
    ]
    cells = set().union(*taken)
    assert len(cells) == sum(map(len, taken))
    assert all(0 <= byte < size for _, byte in cells)
    assert size >= most_alive(lives)


def test_a_small_hole_is_not_left_before_a_large_block():
    lives = [Life(0, 1, 10), Life(1, 2, 1), Life(2, 3, 11)]
    assert place(lives)[1] == most_alive(lives) == 12


def test_an_array_keeps_its_values_while_its_neighbours_are_released():
    kept = []
    for size in range(40_000, 140_000, 5_000):  # Each new size pushes an old block out.
        for array in (allocator.maker(size, np.dtype("int32"))() for _ in range(2)):
            array[:] = size
        kept.append(array[::3])
    assert [(view.min(), view.max()) for view in kept] == [
        (n, n) for n in range(40_000, 140_000, 5_000)
    ]
