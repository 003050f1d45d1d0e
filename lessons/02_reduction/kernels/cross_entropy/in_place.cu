// Cross entropy's gradient in place of the logits, on the kernels of softmax/lines.cuh.
#include "final.cu"
#include "in_place.cuh"
