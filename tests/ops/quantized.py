"""Quantizing in plain torch: what the operators must give, bit for bit."""

import torch
import torch.nn.functional as F

E4M3, E5M2 = torch.float8_e4m3fn, torch.float8_e5m2
FORMATS = (torch.int8, torch.int4, E4M3, E5M2)
LARGEST = {torch.int8: 127, torch.int4: 7, E4M3: 448, E5M2: 57344}
CODES = {torch.int8: (-128, 127), torch.int4: (0, 15)}


def pack(nibbles):
    nibbles = nibbles.to(torch.uint8)
    return nibbles[..., 0::2] | nibbles[..., 1::2] << 4


def unpack(values):
    return torch.stack([values & 15, values >> 4], dim=-1).flatten(-2)


def _largest_of_each(x, by):
    """Zero is among the candidates."""
    if by == "tensor" or x.dim() == 0:
        return F.pad(x.flatten(), (0, 1)).amax()
    if by == "row":
        return F.pad(x, (0, 1)).amax(-1, keepdim=True)
    groups = F.pad(x, (0, -x.shape[-1] % by))
    return groups.unflatten(-1, (groups.shape[-1] // by, by)).amax(-1).clamp(min=0)


def spread(scale, by, shape):
    """A scale or a zero point for each element."""
    if isinstance(by, int) and shape:
        return scale.repeat_interleave(by, -1)[..., : shape[-1]]
    return scale.reshape(()) if scale.numel() == 1 else scale


def fit(x, dtype, by, symmetric, scale_dtype):
    # On a GPU torch divides by a Python number inexactly. float64 hides that.
    if symmetric:
        scale = _largest_of_each(x.abs(), by).double() / LARGEST[dtype]
    else:
        lowest, highest = CODES[dtype]
        below, above = _largest_of_each(-x, by), _largest_of_each(x, by)
        scale = (below / 2 + above / 2).double() / ((highest - lowest) / 2)
    scale = scale.float().clamp(min=2.0 ** (-24 if scale_dtype == torch.float16 else -64))
    scale = scale.to(scale_dtype)
    scale = scale.where(scale.isfinite(), torch.nan)
    if symmetric:
        return scale, None
    zero_point = ((below / scale.float()).round().nan_to_num(0) + lowest).clamp(max=highest)
    return scale, zero_point.to(torch.uint8 if dtype == torch.int4 else dtype)


def quantize(
    input,
    dtype=torch.int8,
    *,
    by="row",
    symmetric=True,
    scale_dtype=torch.float32,
    scale=None,
    zero_point=None,
):
    x = input.detach().float()
    if scale is None:
        scale, zero_point = fit(x, dtype, by, symmetric, scale_dtype)
    steps = x / spread(scale.float(), by, x.shape)
    if dtype in CODES:
        zero = 8 * (dtype == torch.int4) if zero_point is None else spread(zero_point, by, x.shape)
        codes = (steps.round().nan_to_num(0) + zero).clamp(*CODES[dtype])
        values = pack(codes) if dtype == torch.int4 else codes.to(dtype)
    else:
        values = steps.clamp(-LARGEST[dtype], LARGEST[dtype]).to(dtype)
    return (values, scale) if zero_point is None else (values, scale, zero_point)


def dequantize(values, scale, zero_point=None, *, by=None, dtype=torch.float32):
    packed = values.dtype == torch.uint8
    codes = (unpack(values) if packed else values).float()
    zero = 8 * packed if zero_point is None else spread(zero_point.float(), by, codes.shape)
    return ((codes - zero) * spread(scale.float(), by, codes.shape)).to(dtype)
