// A contraction with one or two columns, whose panel would be nearly empty. Vectors run along `a`
// instead, whose depth, or with one column whose rows, must be one run of neighbours.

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
  Vector sums[LANES];
  UNROLLED for (int i = 0; i < LANES; i++) sums[i] = (Vector){0};
  const real *column[2] = {columns, columns + whole_vectors(depth)};
  Index k = 0;
  for (; k + LANES <= depth; k += LANES)
    UNROLLED for (int i = 0; i < LANES; i++)
      sums[i] += load(a + rows[i / cols] + k) * load(column[i % cols] + k);
  if (k < depth)
    UNROLLED for (int i = 0; i < LANES; i++)
      sums[i] += load_padded(a + rows[i / cols] + k, depth - k) * load(column[i % cols] + k);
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

// Where it is the rows of `a` that are neighbours, its columns are scaled and added instead.
static void add_columns(const real *a, const Index *across, const real *b, Index depth, Index rows,
                        real *sums) {
  enum { TOGETHER = 16 };  // Adding them up first keeps long sums accurate.
  memset(sums, 0, whole_vectors(rows) * sizeof(real));
  for (Index first = 0; first < depth; first += TOGETHER)
    for (Index r = 0; r < rows; r += LANES) {
      Vector part = {0};
      for (Index k = first; k < min(first + TOGETHER, depth); k++)
        part += b[k] * load_part(a + across[k] + r, r + LANES <= rows, rows - r);
      store(sums + r, load(sums + r) + part);
    }
}

// A task is `block_rows` rows of one product, over one span.
void dots(const Contraction *step, const Frame *frame, Index task) {
  const Index row_blocks = ceil_div(step->rows, step->block_rows), cols = step->cols;
  const Index row = task % row_blocks * step->block_rows, product = task / row_blocks;
  const Index rows = min(step->block_rows, step->rows - row);
  const Index first = product / step->groups * step->span;
  const Index depth = min(step->span, step->depth - first);
  real *columns = (real *)frame->scratch, *sums = columns + 2 * whole_vectors(step->span);
  Index *offsets = (Index *)(sums + 2 * whole_vectors(step->block_rows)), a_group, b_group;
  find_offsets(&step->a.groups, product % step->groups, 1, &a_group);
  find_offsets(&step->b.groups, product % step->groups, 1, &b_group);
  const real *a = (const real *)address(frame, step->a.ref) + a_group;
  const real *b = (const real *)address(frame, step->b.ref) + b_group;
  copy_columns(step, b, first, depth, offsets, columns);
  if (step->a.cols.rank > 1 || step->a.cols.steps[0] != 1) {
    find_offsets(&step->a.cols, first, depth, offsets);
    add_columns(a + row, offsets, columns, depth, rows, sums);
  } else {
    find_offsets(&step->a.rows, row, rows, offsets);
    for (Index r = rows; r < whole_vectors(rows); r++) offsets[r] = offsets[0];
    for (Index r = 0; r < rows; r += LANES / cols)
      store(sums + r * cols, cols == 1 ? dot_rows(a + first, offsets + r, columns, depth, 1)
                                       : dot_rows(a + first, offsets + r, columns, depth, 2));
  }
  run_span(&step->store, frame, (product * step->rows + row) * cols, rows * cols, sums,
           sizeof(real));
}
