// A contraction with one or two columns, whose panel would be nearly empty. Vectors run along the
// depth instead, which in `a` must be one run of neighbours.

// Lane i of the result is the sum of all lanes of parts[i].
INLINE Vector lane_sums(Vector parts[LANES]) {
  UNROLLED for (int half = LANES / 2; half > 0; half /= 2)
    UNROLLED for (int i = 0; i < half; i++)
      parts[i] = SHUFFLE(parts[i], parts[i + half], LOW_HALVES) +
                 SHUFFLE(parts[i], parts[i + half], HIGH_HALVES);
  return parts[0];
}

// The results of LANES / cols rows, in row-major order. `columns` end in zeros.
INLINE Vector dot_rows(const real *a, const Index *rows, const real *columns, Index depth,
                       const int cols) {
  Vector sums[LANES], places;
  UNROLLED for (int i = 0; i < LANES; i++) sums[i] = (Vector){0}, places[i] = i;
  const real *column[2] = {columns, columns + whole_vectors(depth)};
  Index k = 0;
  for (; k + LANES <= depth; k += LANES)
    UNROLLED for (int i = 0; i < LANES; i++)
      sums[i] += load(a + rows[i / cols] + k) * load(column[i % cols] + k);
  if (k < depth) {
    const __auto_type is_inside = places < (real)(depth - k);  // The rest may be infinite.
    UNROLLED for (int i = 0; i < LANES; i++) {
      const Vector last = load_up_to(a + rows[i / cols] + k, depth - k);
      sums[i] += (Vector)((__typeof__(is_inside))last & is_inside) * load(column[i % cols] + k);
    }
  }
  return lane_sums(sums);
}

// Lays out each column of `b` by itself. A complex one gives a column for each part of the result.
static void copy_columns(const Contraction *step, const real *b, Index first, Index depth,
                         Index *down, real *to) {
  const Index padded = whole_vectors(depth), count = depth >> step->is_complex;
  Index across[2];
  find_offsets(&step->b.rows, first >> step->is_complex, count, down);
  find_offsets(&step->b.cols, 0, step->cols, across);
  for (Index c = 0; c < step->cols; c++) store(to + (c + 1) * padded - LANES, (Vector){0});
  const real of_a = step->conjugates_a ? -1 : 1, of_b = step->conjugates_b ? -1 : 1;
  for (Index k = 0; k < count; k++)
    if (step->is_complex) {
      const real re = b[down[k] + across[0]], im = b[down[k] + across[1]] * of_b;
      to[2 * k] = re, to[2 * k + 1] = -im * of_a;
      to[padded + 2 * k] = im, to[padded + 2 * k + 1] = re * of_a;
    } else
      for (Index c = 0; c < step->cols; c++) to[c * padded + k] = b[down[k] + across[c]];
}

// A task is `block_rows` rows of one product, over one span.
void dots(const Contraction *step, const Frame *frame, Index task) {
  const Index row_blocks = ceil_div(step->rows, step->block_rows), cols = step->cols;
  const Index row = task % row_blocks * step->block_rows, product = task / row_blocks;
  const Index rows = min(step->block_rows, step->rows - row);
  const Index first = product / step->groups * step->span;
  const Index depth = min(step->span, step->depth - first);
  real *columns = (real *)frame->scratch, *sums = columns + 2 * whole_vectors(step->span);
  Index *a_rows = (Index *)(sums + 2 * whole_vectors(step->block_rows)), a_group, b_group;
  find_offsets(&step->a.groups, product % step->groups, 1, &a_group);
  find_offsets(&step->b.groups, product % step->groups, 1, &b_group);
  copy_columns(step, (const real *)address(frame, step->b.ref) + b_group, first, depth, a_rows,
               columns);
  find_offsets(&step->a.rows, row, rows, a_rows);
  for (Index r = rows; r < whole_vectors(rows); r++) a_rows[r] = a_rows[0];
  const real *a = (const real *)address(frame, step->a.ref) + a_group + first;
  for (Index r = 0; r < rows; r += LANES / cols)
    store(sums + r * cols, cols == 1 ? dot_rows(a, a_rows + r, columns, depth, 1)
                                     : dot_rows(a, a_rows + r, columns, depth, 2));
  run_span(&step->store, frame, (product * step->rows + row) * cols, rows * cols, sums,
           sizeof(real));
}
