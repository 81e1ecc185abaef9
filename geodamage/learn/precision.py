"""Reduced precision in torch: 16 bits where the hardware gains by it, and simulated 8 bits."""

import copy
from collections.abc import Iterable, Mapping, Sequence

import torch
from torch import Tensor, nn

from geodamage.learn.model import Model
from geodamage.learn.model_file import stored_tensors


def half_type(device: torch.device) -> torch.dtype | None:
    """The 16-bit type that is faster than fp32 on the device, if there is one."""
    if device.type == "cuda":
        return (
            torch.bfloat16
            if torch.cuda.is_bf16_supported(including_emulation=False)
            else torch.float16
        )
    has_bf16 = getattr(torch.cpu, "_is_avx512_bf16_supported", bool)()
    return torch.bfloat16 if device.type == "cpu" and has_bf16 else None


def autocast(device: torch.device, dtype: torch.dtype | None) -> torch.autocast:
    return torch.autocast(device.type if dtype else "cpu", dtype, enabled=dtype is not None)


def _gains_by_int8(layer: nn.Module) -> bool:
    """Depthwise convolutions, and the one that reads the image, lose too much in 8 bits."""
    if type(layer) is nn.Conv2d:
        return layer.groups == 1 and layer.in_channels > 3
    return type(layer) is nn.Linear


def measure_input_ranges(model: Model, batches: Iterable[Tensor]) -> dict[str, list[float]]:
    """The range of the input of each layer that can run in 8 bits, by its weight's stored name."""
    seen: dict[str, list[Tensor]] = {}

    def watch(name: str, module: nn.Module) -> torch.utils.hooks.RemovableHandle:
        return module.register_forward_pre_hook(
            lambda _, inputs: seen.setdefault(name, []).append(torch.stack(inputs[0].aminmax()))
        )

    layers = _int8_layers(model)
    hooks = [watch(name, model.network.get_submodule(path)) for name, path in layers.items()]
    with torch.no_grad():
        for pixels in batches:
            model(pixels)
    for hook in hooks:
        hook.remove()
    # The mean of the batches' extremes, which one outlier cannot stretch.
    return {name: torch.stack(ranges).float().mean(0).tolist() for name, ranges in seen.items()}


def _int8_layers(model: Model) -> dict[str, str]:
    """From the stored name of each layer's weight to the layer's path in the network."""
    names = {tensor.data_ptr(): name for name, tensor in stored_tensors(model).items()}
    layers = {
        names.get(layer.weight.data_ptr(), ""): path
        for path, layer in model.network.named_modules()
        if isinstance(layer, nn.Conv2d | nn.Linear) and _gains_by_int8(layer)
    }
    return {name: path for name, path in layers.items() if name}


class Int8Layer(nn.Module):
    """Rounds its input and weights to 8 bits; OpenVINO turns this into integer arithmetic."""

    weight_steps: Tensor
    weight_zeros: Tensor

    def __init__(
        self, layer: nn.Conv2d | nn.Linear, low: float, high: float, weight_bits: int
    ) -> None:
        super().__init__()
        self.layer = layer
        self.step = max(max(high, 0) - min(low, 0), 1e-6) / 255
        self.zero = round(-min(low, 0) / self.step)
        steps = layer.weight.detach().abs().flatten(1).amax(1).clamp(min=1e-8) / (
            2 ** (weight_bits - 1) - 1
        )
        self.register_buffer("weight_steps", steps)
        self.register_buffer("weight_zeros", torch.zeros_like(steps, dtype=torch.int32))

    def forward(self, features: Tensor) -> Tensor:
        features = torch.fake_quantize_per_tensor_affine(features, self.step, self.zero, 0, 255)
        weight = torch.fake_quantize_per_channel_affine(
            self.layer.weight, self.weight_steps, self.weight_zeros, 0, -127, 127
        )
        if isinstance(self.layer, nn.Linear):
            return nn.functional.linear(features, weight, self.layer.bias)
        return self.layer._conv_forward(features, weight, self.layer.bias)


def quantised(model: Model, ranges: Mapping[str, Sequence[float]], weight_bits: int) -> Model:
    model = copy.deepcopy(model)
    paths = _int8_layers(model)
    for name, (low, high) in ranges.items():
        layer = model.network.get_submodule(path := paths[name])
        if isinstance(layer, nn.Conv2d | nn.Linear):
            model.network.set_submodule(path, Int8Layer(layer, low, high, weight_bits))
    return model
