// Sums that follow a moving mean or maximum, so that they need no pass of their own.

// The sum of squared distances from the mean, by Welford's update and Chan's merge.
struct Spread {
  float count, mean, squares;

  INLINE void take(float x) {
    const float distance = x - mean;
    count += 1;
    mean += __fdividef(distance, count);
    squares += distance * (x - mean);
  }

  INLINE void merge(const Spread &other) {
    if (other.count == 0) return;
    const float distance = other.mean - mean, share = other.count / (count + other.count);
    squares += other.squares + distance * count * share * distance;
    mean += distance * share;
    count += other.count;
  }

  static INLINE Spread empty() { return {0, 0, 0}; }
  INLINE operator float() const { return squares; }
};

// The sum of exp(x - largest).
struct SumOfExponentials {
  float largest, sum;

  INLINE void take(float x) { merge({x, 1}); }

  INLINE void merge(const SumOfExponentials &other) {
    // Masked elements are often -infinity, and two of those have no difference.
    const float ratio = other.largest == largest ? 1 : expf(-fabsf(other.largest - largest));
    sum = other.largest > largest ? sum * ratio + other.sum : sum + other.sum * ratio;
    largest = fmaxf(largest, other.largest);
  }

  static INLINE SumOfExponentials empty() { return {-infinity(), 0}; }
  INLINE operator float() const { return sum + (largest - largest); }  // NaN, if it is infinite.
};
