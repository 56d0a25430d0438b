// A block reduces THREADS / `team` kept elements, each by a team of threads, over one of `splits`
// parts of the reduced elements. With several parts, a second launch merges their totals. There
// are no atomics, so results are the same on every run.

typedef struct {
  Index kept, reduced, splits;
  Index team;              // A power of two.
  Index team_is_adjacent;  // Neighbouring threads follow whichever way memory runs.
  Index merges;            // Set in the second launch, where `reduced` counts the parts.
  Ref partial;             // [split][kept]
} Reduce;

template <class Take, class Store>
INLINE void reduce(Slots slots, const Reduce &step, const Take &take, const Store &store) {
  __shared__ Totals shared[THREADS];
  const int team = step.team, teams = THREADS / team, thread = threadIdx.x;
  const int member = step.team_is_adjacent ? thread % team : thread / teams;
  const int next_member = step.team_is_adjacent ? 1 : teams;
  const Index split = blockIdx.x % step.splits;
  const Index kept =
      blockIdx.x / step.splits * teams + (step.team_is_adjacent ? thread / team : thread % teams);
  Totals *partial = (Totals *)address(slots, step.partial);

  Totals totals;
  totals.start();
  const Index end = kept < step.kept ? step.reduced * (split + 1) / step.splits : 0;
  for (Index i = step.reduced * split / step.splits + member; i < end; i += team)
    if (step.merges) totals.merge(partial[i * step.kept + kept]);
    else take(slots, kept * step.reduced + i, totals);

  // In each round the upper half of a team writes and the lower half reads, so one barrier does.
  for (int half = team / 2; half > 0; half /= 2) {
    if (member >= half && member < 2 * half) shared[thread] = totals;
    __syncthreads();
    if (member < half) totals.merge(shared[thread + half * next_member]);
  }
  if (member > 0 || kept >= step.kept) return;
  if (step.splits > 1) partial[split * step.kept + kept] = totals;
  else store(slots, kept, totals);
}
