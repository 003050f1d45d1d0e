// Rotary position embedding (Su et al., "RoFormer", 2021) pairs up the columns of a head, and turns
// each pair by an angle that grows with the token's position.
#pragma once

namespace rope {

// `x` and `y` are a pair's two columns. Each column has a cosine and a sine of its own.
__device__ inline float2 rotate(float2 pair, float2 cos, float2 sin) {
  return {pair.x * cos.x - pair.y * sin.x, pair.y * cos.y + pair.x * sin.y};
}

}  // namespace rope
