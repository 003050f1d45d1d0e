// The kernels before and after final.cu. Both only stream through memory.
//
// Block: a thread takes 8 columns of four rows. Grid: a block for each tile of queries.
#include <hpclab/reduce.cuh>

#include "workspace.cuh"

namespace attention::backward {

constexpr int THREADS = 256, TURNS = TILE / THREADS / 8;

// Find each query's statistics, and clear its sums of dq.
template <class T, int SIZE>
__global__ void __launch_bounds__(THREADS)
    prepare(Problem<T> problem, Gradients<T> gradients, Workspace<SIZE> workspace) {
  constexpr int QUERIES = TILE / SIZE, LANES = SIZE / 8;
  if (blockIdx.x == 0 && threadIdx.x == 0) *workspace.jobs_taken = 0;
  auto [sequence, head, first] = Place::among_queries(problem, QUERIES, 1);
  if (first >= sequence.queries) return;
  long long tile = workspace.first_tile(problem, sequence, head) + first / QUERIES;
  auto out = problem.out.rows(sequence.batch, head, sequence.first_query);
  auto dout = gradients.out.rows(sequence.batch, head, sequence.first_query);
  auto lse = problem.lse.rows(sequence.batch, head, sequence.first_query);
  auto dlse = gradients.lse.rows(sequence.batch, head, sequence.first_query);

  // The first lanes of a row each answer for one turn.
  int top = threadIdx.x / LANES * TURNS, lane = threadIdx.x % LANES, query = first + top + lane;
  bool answers = lane < TURNS;
  float own_lse = answers && query < sequence.queries ? *lse[query] : -infinity();
  Pack<T> outs[TURNS], douts[TURNS];
#pragma unroll
  for (int turn = 0; turn < TURNS; ++turn) {
    int row = min(first + top + turn, sequence.queries - 1);
    outs[turn] = Pack<T>::load(out[row] + 8 * lane);
    douts[turn] = Pack<T>::load(dout[row] + 8 * lane);
  }
  float* sums = workspace.dq + tile * TILE + 4 * threadIdx.x;
#pragma unroll
  for (int at = 0; at < TILE; at += 4 * THREADS) Pack<float>{}.store(sums + at);

  float delta = 0.0f;
#pragma unroll
  for (int turn = 0; turn < TURNS; ++turn) {
    float dot = 0.0f;
#pragma unroll
    for (int i = 0; i < 8; ++i) dot = fmaf(outs[turn][i], douts[turn][i], dot);
    dot = warp_reduce<LANES>(dot, Add{});
    if (lane == turn) delta = dot;
  }
  if (!answers) return;
  bool sees = own_lse != -infinity();
  if (sees && gradients.lse.data) delta -= *dlse[query];  // lse's derivative is p
  Statistics<QUERIES>& statistics = workspace.statistics[tile];
  int place = statistics.place(top + lane);
  statistics.lse[place] = sees ? own_lse : infinity();
  statistics.delta[place] = sees ? delta : 0.0f;
}

// Scale and round the sums of dq, and put them in the order of rows. In one piece of a share, four
// neighbouring lanes have the 8 columns of two rows.
template <class T, int SIZE>
__global__ void __launch_bounds__(THREADS)
    finish(Problem<T> problem, Gradients<T> gradients, Workspace<SIZE> workspace) {
  constexpr int QUERIES = TILE / SIZE;
  auto [sequence, head, first] = Place::among_queries(problem, QUERIES, 1);
  if (first >= sequence.queries) return;
  long long tile = workspace.first_tile(problem, sequence, head) + first / QUERIES;
  auto dq = gradients.q.rows(sequence.batch, head, sequence.first_query);
  int share = threadIdx.x / 32, piece = threadIdx.x % 8, row = threadIdx.x % 32 / 8;
  int top = first + 16 * share % QUERIES + row, left = 16 * share / QUERIES * 64 + 8 * piece;

  const float* from = workspace.dq + tile * TILE + share * SHARE + 128 * piece + 16 * row;
  Pack<float> sums[2][4];  // of rows 0 and 8, then 4 and 12, from `top`
#pragma unroll
  for (int i = 0; i < 8; ++i) sums[i / 4][i % 4] = Pack<float>::load(from + i / 4 * 64 + i % 4 * 4);
#pragma unroll
  for (int turn = 0; turn < TURNS; ++turn) {
    float values[8];
#pragma unroll
    for (int i = 0; i < 8; ++i) {
      values[i] = problem.scale * sums[turn % 2][i / 2][turn / 2 * 2 + i % 2];
    }
    int query = top + 4 * turn;
    if (query < sequence.queries) Pack<T>::round(values).store(dq[query] + left);
  }
}

}  // namespace attention::backward
