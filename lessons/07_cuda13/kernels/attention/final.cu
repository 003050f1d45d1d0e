// Attention's forward pass on Hopper, for heads of 64 and 128, any lengths and any strides.
//
// It is step 5 with edges, and without a seam between jobs: a job's last product starts together
// with the next one's first, so its result is stored while another consumer multiplies. Queries
// stay in registers where there is room, and results leave by TMA.
//
// Block: CONSUMERS warpgroups, each with 64 queries, and a producer. Grid: a block for each SM.
// Needs: sm_90a
#include "output.cuh"
#include "producer.cuh"
#include "turns.cuh"

namespace attention {

template <class Block>
struct Consumer {
  using T = typename Block::T;
  static constexpr int KEYS = Block::KEYS, SIZE = Block::SIZE;

  Block& block;
  Output<Block> output;
  int warpgroup;
  Turns<Block::CONSUMERS> turns{warpgroup};
  Softmax softmax{block.problem.scale * LOG2_E};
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
    int k = block.ring.acquire();
    turns.take();
    score(k);
    turns.pass();
    wgmma_wait<0>();
    weigh(k);
    weights.round(scores);

    while (true) {
      bool keep = false;  // whether `sums` are this job's yet
      for (; tile > 0; keep = true) {
        --tile;
        int v = step(keep);
        softmax.wait_and_rescale(sums);
        block.ring.release(v);
        weights.round(scores);
      }
      if (!Block::HOLDS_QUERIES) block.query_ring.release(query_stage);
      const Job& job = block.job(count++);
      Softmax ended = softmax;
      if (!take_job()) return end(job, ended, keep);
      softmax = Softmax{softmax.factor};
      int v = step(keep);
      wgmma_wait(sums);
      block.ring.release(v);
      weights.round(scores);
      output.store(job, sums, ended);
    }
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

  __device__ void score(int k) {
    if constexpr (Block::HOLDS_QUERIES) {
      start_scores(scores, queries, block.tiles.stages[k]);
    } else {
      start_scores(scores, block.tiles.queries[query_stage], 64 * warpgroup, block.tiles.stages[k]);
    }
  }

  __device__ void weigh(int k) {
    scores.pin();
    block.ring.release(k);
    if (tile >= whole_tiles) {
      const Job& job = block.job(count);
      int end = job.diagonal + 64 * warpgroup + scores.row(0), first = tile * KEYS;
      hide_from(scores, {min(end, job.keys) - first, min(end + 8, job.keys) - first});
    }
    softmax.weigh(scores);
  }

  __device__ int step(bool keep) {
    int k = block.ring.acquire(), v = block.ring.acquire();
    turns.take();
    score(k);
    start_sums(sums, weights, block.tiles.stages[v], keep);
    turns.pass();
    wgmma_wait<1>();
    weigh(k);
    return v;
  }

  __device__ void end(const Job& job, const Softmax& ended, bool keep) {
    int v = block.ring.acquire();
    turns.take();
    start_sums(sums, weights, block.tiles.stages[v], keep);
    turns.pass();
    wgmma_wait(sums);
    output.store(job, sums, ended);
    output.close();
    turns.close();
  }
};

template <class T, int SIZE, int CONSUMERS, int STAGES>
__global__ void __launch_bounds__((CONSUMERS + 1) * WARPGROUP, 1)
    hopper_forward(const __grid_constant__ TensorMap q, const __grid_constant__ TensorMap k,
                   const __grid_constant__ TensorMap v, const __grid_constant__ TensorMap out,
                   const __grid_constant__ Problem<T> problem, int together, int* taken) {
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
