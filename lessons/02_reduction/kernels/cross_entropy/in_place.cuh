// Cross entropy's two passes as one: a row of logits is read once and replaced by its gradient.
//
// The loss is a sum over rows, so a row's gradient is known, but for one factor, as soon as its
// logits are. Include this after final.cu, here or in lesson 07.
#pragma once

// Summary is Normalise, or Smooth with label smoothing.
template <class Summary, class T, class W>
struct GradientInPlace {
  using State = typename Summary::State;
  static constexpr bool SMOOTHED = sizeof(State) == sizeof(Smoothed), FAST = sizeof(T) < 4;

  Labels<W> labels;
  State* states;       // what `losses` needs of a row that is not ignored, once the logits are gone
  T* labelled_logits;  // likewise
  const float* grad;   // each row's factor; null: all have `factor`
  long long rows;
  float factor;

  template <int N>
  __device__ void add(State& state, long long column, const Pack<T, N> (&x)[1]) const {
    if constexpr (SMOOTHED) {
      Summary{labels}.add(state, column, x);
    } else {
      Summary{}.add(state, column, x);
    }
  }

  __device__ auto formula(State state, long long row) const {
    Smoothed whole = with_smoothing(state);
    long long label = row < rows ? labels.of(row) : -1;  // a block's last teams may have no row
    float share = label < 0 ? 0.0f : grad ? grad[row] : factor;
    float labelled = label < 0 ? 0.0f : share * labels.sharp * labels.weight(label);
    float each = share * labels.smooth;
    float scale = (labelled + (SMOOTHED ? each * whole.weight : 0.0f)) / whole.normaliser.divisor();
    return [=, *this](long long column, const float* x) {
      float result = scaled_exp<FAST>(x[0] - whole.normaliser.max, scale);
      if (column == label) {
        result -= labelled;
        states[row] = state;
        labelled_logits[row] = T(x[0]);
      }
      return SMOOTHED ? result - each * labels.weight(column) : result;
    };
  }
};
