// Windows that treat each channel by itself: depthwise convolution, its filter gradient, and
// pooling. A thread makes the results of WIDTH neighbouring channels.

typedef struct {
  Patches x, second;  // The second is the filters, the outputs' gradient, or the chosen taps.
  Index size, positions, splits;
} Channelwise;

template <int WIDTH>
struct Channels {
  real lanes[WIDTH];

  template <class T>
  INLINE Channels(const T *first, const Patches &patches) {
    Pack<T, WIDTH> pack;
    if (patches.channel_step == 1) pack.load((Index)first);
    else
#pragma unroll
      for (int i = 0; i < WIDTH; i++) pack.lanes[i] = first[i * (Number)patches.channel_step];
#pragma unroll
    for (int i = 0; i < WIDTH; i++) lanes[i] = widened(pack.lanes[i]);
  }
};

#define FOR_EACH_LANE(i) _Pragma("unroll") for (int i = 0; i < Store::WIDTH; i++)

template <class Store>
INLINE void depthwise(Slots slots, const Channelwise &step, const Store &store) {
  const First *x = data_of<First>(slots, step.x);
  const Second *filters = data_of<Second>(slots, step.second);
  FOR_EACH_ELEMENT (element, step.size, Store::WIDTH) {
    Number position = element;
    const Number channel = take_remainder(position, step.x.channels);
    const Part row = row_of(step.x, position);
    real sums[Store::WIDTH] = {};
    for (Number tap = 0; tap < taps_of(step.x.window); tap++) {
      const Part column = column_of(step.x, tap, channel);
      if (!is_inside(step.x, row, column)) continue;
      const Channels<Store::WIDTH> pixel(x + row.offset + column.offset, step.x),
          filter(filters + column_of(step.second, tap, channel).offset, step.second);
      FOR_EACH_LANE (i) sums[i] = fma(pixel.lanes[i], filter.lanes[i], sums[i]);
    }
    store(slots, element, sums);
  }
}

// Results are (split, tap, channel).
template <class Store>
INLINE void depthwise_filter_grad(Slots slots, const Channelwise &step, const Store &store) {
  const First *x = data_of<First>(slots, step.x);
  const Second *y = data_of<Second>(slots, step.second);
  FOR_EACH_ELEMENT (element, step.size, Store::WIDTH) {
    Number rest = element;
    const Number channel = take_remainder(rest, step.x.channels), taps = taps_of(step.x.window);
    const Number split = rest / taps, end = step.positions * (split + 1) / step.splits;
    const Part column = column_of(step.x, rest % taps, channel);
    const Second *outputs = y + channel * step.second.channel_step;
    real sums[Store::WIDTH] = {};
    for (Number position = step.positions * split / step.splits; position < end; position++) {
      const Part row = row_of(step.x, position);
      if (!is_inside(step.x, row, column)) continue;
      const Channels<Store::WIDTH> pixel(x + row.offset + column.offset, step.x),
          output(outputs + row_of(step.second, position).offset, step.second);
      FOR_EACH_LANE (i) sums[i] = fma(pixel.lanes[i], output.lanes[i], sums[i]);
    }
    store(slots, element, sums);
  }
}

enum Mode { SUM, SUM_CHOSEN, MAX, ARGMAX };

template <Mode MODE, class Store>
INLINE void pool(Slots slots, const Channelwise &step, const Store &store) {
  const First *x = data_of<First>(slots, step.x);
  const Second *choices = data_of<Second>(slots, step.second);
  FOR_EACH_ELEMENT (element, step.size, Store::WIDTH) {
    Number position = element;
    const Number channel = take_remainder(position, step.x.channels);
    const Part row = row_of(step.x, position);
    real results[Store::WIDTH], chosen[Store::WIDTH];
    FOR_EACH_LANE (i) results[i] = MODE == MAX || MODE == ARGMAX ? -infinity() : 0, chosen[i] = -1;
    if (MODE == SUM_CHOSEN) {
      const Number offset = row_of(step.second, position).offset + channel * step.second.channel_step;
      const Channels<Store::WIDTH> given(choices + offset, step.second);
      FOR_EACH_LANE (i) chosen[i] = given.lanes[i];
    }
    for (Number tap = 0; tap < taps_of(step.x.window); tap++) {
      const Part column = column_of(step.x, tap, channel);
      if (!is_inside(step.x, row, column)) continue;
      const Channels<Store::WIDTH> pixel(x + row.offset + column.offset, step.x);
      FOR_EACH_LANE (i) {
        const real value = pixel.lanes[i];
        real &result = results[i];
        if (MODE == SUM || (MODE == SUM_CHOSEN && tap == chosen[i])) result += value;
        if (MODE == ARGMAX && value > result) chosen[i] = tap;
        if ((MODE == MAX || MODE == ARGMAX) && (value > result || value != value)) result = value;
      }
    }
    store(slots, element, MODE == ARGMAX ? chosen : results);
  }
}

// Each result gathers from the windows that cover it, so no two threads write to one place.
// `x` holds the pooled values, under the window of the pool that made them.
template <Mode MODE, class Store>
INLINE void unpool(Slots slots, const Channelwise &step, const Store &store) {
  const First *y = data_of<First>(slots, step.x);
  const Second *choices = data_of<Second>(slots, step.second);
  const Window &w = step.x.window;
  FOR_EACH_ELEMENT (element, step.size, Store::WIDTH) {
    Number at[3], sample = element;
    const Number channel = take_remainder(sample, step.x.channels);
#pragma unroll
    for (int axis = 2; axis >= 0; axis--)
      at[axis] = take_remainder(sample, w.extents[axis]) + w.pad[axis];
    real sums[Store::WIDTH] = {};
    for (Number tap = 0; tap < taps_of(w); tap++) {
      const Part column = column_of(step.x, tap, 0);
      Index value = sample * step.x.batch_step + channel * step.x.channel_step;
      Index choice = sample * step.second.batch_step + channel * step.second.channel_step;
      bool covers = true;
#pragma unroll
      for (int axis = 0; axis < 3; axis++) {
        covers &= at[axis] >= column.at[axis];
        Number position = covers ? at[axis] - column.at[axis] : 0;
        covers &= take_remainder(position, w.stride[axis]) == 0 && position < w.positions[axis].by;
        value += position * step.x.steps[axis];
        choice += position * step.second.steps[axis];
      }
      if (!covers) continue;
      const Channels<Store::WIDTH> given(y + value, step.x), chosen(choices + choice, step.second);
      FOR_EACH_LANE (i) sums[i] += MODE == SUM || chosen.lanes[i] == tap ? given.lanes[i] : 0;
    }
    store(slots, element, sums);
  }
}
