// Windows that treat each channel by itself: depthwise convolution, its filter gradient, and
// pooling. A thread makes one result, and neighbouring threads take neighbouring channels.

typedef struct {
  Patches x, second;  // The second is the filters, the outputs' gradient, or the chosen taps.
  Index size, positions, splits;
} Channelwise;

template <class Store>
INLINE void depthwise(Slots slots, const Channelwise &step, const Store &store) {
  const real *x = data_of(slots, step.x), *filters = data_of(slots, step.second);
  FOR_EACH_ELEMENT (element, step.size) {
    const Index channel = element % step.x.channels;
    const Part row = row_of(step.x, element / step.x.channels);
    real sum = 0;
    for (Index tap = 0; tap < taps_of(step.x.window); tap++) {
      const real filter = filters[column_of(step.second, tap, channel).offset];
      sum = fma(element_of(step.x, x, row, column_of(step.x, tap, channel)), filter, sum);
    }
    store(slots, element, sum);
  }
}

// Results are (split, tap, channel).
template <class Store>
INLINE void depthwise_filter_grad(Slots slots, const Channelwise &step, const Store &store) {
  const real *x = data_of(slots, step.x), *y = data_of(slots, step.second);
  const Index columns = taps_of(step.x.window) * step.x.channels;
  FOR_EACH_ELEMENT (element, step.size) {
    const Index split = element / columns, end = step.positions * (split + 1) / step.splits;
    const Part column = column_of(step.x, element % columns);
    const real *outputs = y + element % step.x.channels * step.second.channel_step;
    real sum = 0;
    for (Index i = step.positions * split / step.splits; i < end; i++)
      sum = fma(element_of(step.x, x, row_of(step.x, i), column),
                outputs[row_of(step.second, i).offset], sum);
    store(slots, element, sum);
  }
}

enum Mode { SUM, SUM_CHOSEN, MAX, ARGMAX };

template <Mode MODE, class Store>
INLINE void pool(Slots slots, const Channelwise &step, const Store &store) {
  const real *x = data_of(slots, step.x), *choices = data_of(slots, step.second);
  FOR_EACH_ELEMENT (element, step.size) {
    const Index channel = element % step.x.channels, position = element / step.x.channels;
    const Part row = row_of(step.x, position);
    real result = MODE == MAX || MODE == ARGMAX ? -infinity() : 0, chosen = -1;
    if (MODE == SUM_CHOSEN)
      chosen = choices[row_of(step.second, position).offset + channel * step.second.channel_step];
    for (Index tap = 0; tap < taps_of(step.x.window); tap++) {
      const Part column = column_of(step.x, tap, channel);
      if (!is_inside(step.x, row, column)) continue;
      const real value = x[row.offset + column.offset];
      if (MODE == SUM || (MODE == SUM_CHOSEN && tap == chosen)) result += value;
      if (MODE == ARGMAX && value > result) chosen = tap;
      if ((MODE == MAX || MODE == ARGMAX) && (value > result || value != value)) result = value;
    }
    store(slots, element, MODE == ARGMAX ? chosen : result);
  }
}

// Each result gathers from the windows that cover it, so no two threads write to one place.
// `x` holds the pooled values, under the window of the pool that made them.
template <Mode MODE, class Store>
INLINE void unpool(Slots slots, const Channelwise &step, const Store &store) {
  const real *y = data_of(slots, step.x), *choices = data_of(slots, step.second);
  const Window &w = step.x.window;
  FOR_EACH_ELEMENT (element, step.size) {
    const Index channel = element % step.x.channels;
    Index at[3], sample = element / step.x.channels;
#pragma unroll
    for (int axis = 2; axis >= 0; axis--) {
      at[axis] = sample % w.extents[axis] + w.pad[axis];
      sample /= w.extents[axis];
    }
    real sum = 0;
    for (Index tap = 0; tap < taps_of(w); tap++) {
      const Part column = column_of(step.x, tap, 0);
      Index value = sample * step.x.batch_step + channel * step.x.channel_step;
      Index choice = sample * step.second.batch_step + channel * step.second.channel_step;
      bool covers = true;
#pragma unroll
      for (int axis = 0; axis < 3; axis++) {
        const Index distance = at[axis] - column.at[axis], position = distance / w.stride[axis];
        covers &= distance >= 0 && distance % w.stride[axis] == 0 && position < w.positions[axis];
        value += position * step.x.steps[axis];
        choice += position * step.second.steps[axis];
      }
      if (covers && (MODE == SUM || choices[choice] == tap)) sum += y[value];
    }
    store(slots, element, sum);
  }
}
