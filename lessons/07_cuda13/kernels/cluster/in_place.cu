// Cross entropy's gradient in place of the logits. A cluster holds a row, and so reads it once.
//
// Needs: sm_90
#include "final.cu"
// Only now, since it builds on what that includes.
#include "../../../02_reduction/kernels/cross_entropy/in_place.cuh"
