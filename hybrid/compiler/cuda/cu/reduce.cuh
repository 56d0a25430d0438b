// A block reduces THREADS / `team` runs of kept elements, each by a team of threads, over one of
// `splits` parts of the reduced elements. With several parts, a second launch merges their totals.
// There are no atomics, so results are the same on every run.
//
// `take` reads several neighbours at once: reduced elements if those are innermost, and otherwise
// a run of Take::KEPT kept ones.

typedef struct {
  Index kept, reduced, splits;  // `reduced` counts the calls of `take` for one kept element.
  Index kept_step, reduced_step;  // They number an element for `take`.
  Index team;                     // A power of two.
  Index team_is_adjacent;         // Neighbouring threads follow whichever way memory runs.
  Index merges;                   // Set in the second launch, where `reduced` counts the parts.
  Ref partial;                    // [split][kept]
} Reduce;

INLINE Totals from_lane_above(const Totals &totals, int distance) {
  struct Words {
    unsigned words[sizeof(Totals) / 4];
  } moved;
  Totals result;
  memcpy(&moved, &totals, sizeof moved);
#pragma unroll
  for (unsigned &word : moved.words) word = __shfl_down_sync(~0u, word, distance);
  memcpy(&result, &moved, sizeof moved);
  return result;
}

// Leaves the team's total with its first member. Members are `spacing` threads apart.
INLINE void merge_team(Totals &totals, int team, int member, int spacing) {
  __shared__ Totals shared[THREADS];
  int half = team / 2;
  // In each round the upper half of a team writes and the lower half reads, so one barrier does.
  for (; half * spacing >= 32; half /= 2) {
    if (member >= half && member < 2 * half) shared[threadIdx.x] = totals;
    __syncthreads();
    if (member < half) totals.merge(shared[threadIdx.x + half * spacing]);
  }
  for (; half > 0; half /= 2) totals.merge(from_lane_above(totals, half * spacing));
}

template <class Take, class Store>
INLINE void reduce(Slots slots, const Reduce &step, const Take &take, const Store &store) {
  constexpr int KEPT = Take::KEPT;
  const int team = step.team, teams = THREADS / team, thread = threadIdx.x;
  const int member = step.team_is_adjacent ? thread % team : thread / teams;
  const unsigned split = blockIdx.x % (unsigned)step.splits, run = blockIdx.x / (unsigned)step.splits;
  const Index kept =
      ((Index)run * teams + (step.team_is_adjacent ? thread / team : thread % teams)) * KEPT;
  Totals *partial = (Totals *)address(slots, step.partial);

  Totals totals[KEPT];
#pragma unroll
  for (int j = 0; j < KEPT; j++) totals[j].start();
  const Index end = kept < step.kept ? step.reduced * (split + 1) / step.splits : 0;
  const Index first = step.reduced * split / step.splits + member;
  if (step.merges)
    for (Index i = first; i < end; i += team)
#pragma unroll
      for (int j = 0; j < KEPT; j++) totals[j].merge(partial[i * step.kept + kept + j]);
  else
    for (Index i = first; i < end; i += team)
      take(slots, kept * step.kept_step + i * step.reduced_step, totals);

  // Not unrolled, so that the hook's code appears once. The totals move down to stay in registers.
#pragma unroll 1
  for (int j = 0; j < KEPT; j++) {
    if (j) __syncthreads();
    merge_team(totals[0], team, member, step.team_is_adjacent ? 1 : teams);
    if (member == 0 && kept < step.kept) {
      if (step.splits > 1) partial[split * step.kept + kept + j] = totals[0];
      else store(slots, kept + j, totals[0]);
    }
#pragma unroll
    for (int next = 1; next < KEPT; next++) totals[next - 1] = totals[next];
  }
}
