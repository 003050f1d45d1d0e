// Runs before final.cu, if its jobs differ in length: clears their counter, and checks the offsets
// of packed sequences. An assertion is a call, and with a call anywhere in a kernel, ptxas waits
// for each wgmma before it starts the next.
//
// Grid: one block.
// Needs: sm_90a
#include <hpclab/dependent_launch.cuh>

#include "../../../05_attention/kernels/problem.cuh"

namespace attention {

__global__ void prepare_jobs(Problem<half> problem, int* taken) {  // it reads no element
  let_next_kernel_start();
  if (threadIdx.x == 0) *taken = 0;
  if (!problem.query_offsets) return;
  for (int index = threadIdx.x; index < problem.sequences; index += blockDim.x) {
    problem.sequence(index);
  }
}

}  // namespace attention
