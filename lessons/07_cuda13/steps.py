"""Lesson 07's ladders and studies, and the notebooks that follow the first."""

from hpclab.course import Ladder, Study

from .ladders.attention import ATTENTION, ATTENTION_LENGTHS, ATTENTION_TIMELINE
from .ladders.attention_backward import ATTENTION_BACKWARD
from .ladders.cluster import CLUSTER_SOFTMAX, CLUSTER_WIDTHS
from .ladders.convolution import CONVOLUTION, RESNET_GRADIENTS, RESNET_LAYERS
from .ladders.decoding import LLAMA_DECODING
from .ladders.fp8 import ACCUMULATOR, FP8, SCALES
from .ladders.gemm import GEMM, TIMELINE
from .ladders.int8 import INT8
from .ladders.launch import LAUNCH_COST
from .ladders.models import TRANSFORMERS
from .ladders.resnet import RESNET
from .ladders.tma import TMA, TMA_IN_CACHE
from .ladders.training import LLAMA_TRAINING

SEQUELS = ["hopper_capstones.ipynb", "real_models.ipynb"]
LADDERS: list[Ladder] = [
    TMA,
    CLUSTER_SOFTMAX,
    GEMM,
    FP8,
    ATTENTION,
    ATTENTION_BACKWARD,
    CONVOLUTION,
    INT8,
]
STUDIES: list[Study] = [
    TMA_IN_CACHE,
    CLUSTER_WIDTHS,
    TIMELINE,
    TRANSFORMERS,
    ACCUMULATOR,
    SCALES,
    LAUNCH_COST,
    ATTENTION_TIMELINE,
    ATTENTION_LENGTHS,
    RESNET_LAYERS,
    RESNET_GRADIENTS,
    LLAMA_DECODING,
    LLAMA_TRAINING,
    RESNET,
]
