// Attention's forward pass on Hopper, for heads of 64 and 128, any lengths and any strides.
//
// It is step 6 with edges, and without a seam between jobs: a job's last product starts together
// with the next one's first, so its result is stored while another consumer multiplies. Queries
// stay in registers where there is room, and results leave by TMA.
//
// Block: CONSUMERS warpgroups, each with 64 queries, and a producer. Grid: a block for each SM.
// Needs: sm_90a
#include "mask.cuh"
#include "output.cuh"
#include "producer.cuh"
#include "softmax.cuh"
#include "turns.cuh"

namespace attention {

template <class Block>
struct Consumer {
  using T = typename Block::T;
  static constexpr int KEYS = Block::KEYS, SIZE = Block::SIZE, SLICES = KEYS / 16;
  static constexpr int EARLY = SIZE == 128 ? 3 : SLICES;  // see `step`

  Block& block;
  Output<Block> output;
  int warpgroup;
  Turns<Block::CONSUMERS> turns{warpgroup};
  GuessingSoftmax<T, KEYS> softmax{block.problem.scale * LOG2_E};
  WarpgroupSums<SIZE> sums = {};
  WarpgroupSums<KEYS> scores;
  RegisterOperand<T, KEYS> weights;
  RegisterOperand<T, SIZE> queries;
  int count = 0;    // the jobs before this one
  int query_stage;  // of this job
  int tile;         // of keys, counting down
  int whole_tiles;  // those from the first on that need no mask

  __device__ void run() {
    if (!take_job()) return;
    turns.open();
    turns.take();
    int k = start_scores();
    turns.pass();
    finish_scores(k);
    softmax.begin(scores, weights);

    while (true) {
      bool keep = false;  // whether `sums` are this job's yet
      for (; tile > 0; keep = true) {
        --tile;
        step(keep);
      }
      if (!Block::HOLDS_QUERIES) block.query_ring.release(query_stage);

      const Job& ended = block.job(count++);
      if (!take_job()) {
        int v = start_sums(keep);
        turns.pass();
        finish_sums<0>(v);
        output.store(ended, sums, softmax);
        break;
      }
      int v = start_sums(keep), k = start_scores();
      turns.pass();
      finish_sums<1>(v);
      output.store(ended, sums, softmax);
      finish_scores(k);
      softmax.begin(scores, weights);
    }
    output.close();
    turns.close();
  }

 private:
  __device__ bool take_job() {
    query_stage = block.query_ring.acquire();
    const Job& job = block.job(count);
    tile = __shfl_sync(ALL_LANES, job.tiles - 1, 0);
    if (tile < 0) return false;
    whole_tiles = __shfl_sync(ALL_LANES, min(job.keys, job.diagonal + 64 * warpgroup) / KEYS, 0);
    if (Block::HOLDS_QUERIES) {
      block.tiles.queries[query_stage].read(queries, 64 * warpgroup);
      __syncwarp();
      block.query_ring.release(query_stage);
    }
    return true;
  }

  // The last tile's weighted sums, and this tile's weights. The scores go between the EARLY slices
  // of that product and the rest, so the first weights can be replaced while the rest still run.
  __device__ void step(bool keep) {
    int v = start_sums<EARLY>(keep), k = start_scores();
    if constexpr (EARLY < SLICES) {
      attention::start_sums<EARLY, SLICES>(sums, weights, block.tiles.stages[v]);
      turns.pass();
      finish_scores<1>(k);
      softmax.template guess<0, EARLY>(scores, weights);
      softmax.wait_behind_guess();
      finish_sums<0>(v);
      softmax.template guess<EARLY, SLICES>(scores, weights);
    } else {
      turns.pass();
      finish_sums<1>(v);
      finish_scores(k);
      softmax.guess(scores, weights);
    }
    softmax.settle(scores, weights, sums);
  }

  // Each product's start returns its stage of the ring, and its finish frees that stage.
  template <int END = SLICES>
  __device__ int start_sums(bool keep) {
    int v = block.ring.acquire();
    turns.take();
    attention::start_sums<0, END>(sums, weights, block.tiles.stages[v], keep);
    return v;
  }

  template <int PENDING>
  __device__ void finish_sums(int v) {
    wgmma_wait<PENDING>();
    sums.pin();
    block.ring.release(v);
  }

  __device__ int start_scores() {
    int k = block.ring.acquire();
    const auto& keys = block.tiles.stages[k];
    if constexpr (Block::HOLDS_QUERIES) {
      attention::start_scores(scores, queries, keys);
    } else {
      attention::start_scores(scores, block.tiles.queries[query_stage], 64 * warpgroup, keys);
    }
    return k;
  }

  template <int PENDING = 0>
  __device__ void finish_scores(int k) {
    wgmma_wait<PENDING>();
    scores.pin();
    block.ring.release(k);
    if (tile < whole_tiles) return;
    const Job& job = block.job(count);
    int end = job.diagonal + 64 * warpgroup + scores.row(0), first = tile * KEYS;
    hide_from(scores, {min(end, job.keys) - first, min(end + 8, job.keys) - first});
  }
};

template <class T, int SIZE, int CONSUMERS, int STAGES>
__global__ void __launch_bounds__((CONSUMERS + 1) * WARPGROUP, 1)
    hopper_forward(const __grid_constant__ TensorMap q, const __grid_constant__ TensorMap k,
                   const __grid_constant__ TensorMap v, const __grid_constant__ TensorMap out,
                   const __grid_constant__ Problem<T> problem, int together, unsigned* taken) {
  using Shape = Block<T, SIZE, CONSUMERS, STAGES>;
  extern __shared__ __align__(1024) unsigned char tiles[];
  __shared__ typename Shape::Notes notes;
  Shape block{problem, *reinterpret_cast<typename Shape::Tiles*>(tiles), notes};
  if (threadIdx.x == WARP) q.prefetch(), k.prefetch(), v.prefetch(), out.prefetch();
  block.init();

  int warpgroup = warpgroup_index();
  if (warpgroup == CONSUMERS) {
    shrink_registers<CONSUMERS == 2 ? 40 : 32>();
    if (threadIdx.x % WARPGROUP < WARP) Producer<Shape>{block, q, k, v}.run(together, taken);
  } else {
    grow_registers<CONSUMERS == 2 ? 232 : 160>();
    Consumer<Shape>{block, {block, out}, warpgroup}.run();
  }
}

}  // namespace attention
