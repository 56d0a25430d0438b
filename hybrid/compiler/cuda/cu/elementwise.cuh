// A fused loop: the generated body is all there is to it.

typedef struct {
  Index size;
} Elementwise;

template <class Store>
INLINE void elementwise(Slots slots, const Elementwise &step, const Store &store) {
  FOR_EACH_ELEMENT (element, step.size, Store::WIDTH) store(slots, element);
}
