"""Write one set of U-Net weights in the format that each peer loads."""

import argparse
from pathlib import Path

from common import stay_offline

stay_offline()

import segmentation_models_pytorch as smp  # noqa: E402
import torch  # noqa: E402
from safetensors.torch import load_file  # noqa: E402

MEAN = (0.485, 0.456, 0.406)
STD = (0.229, 0.224, 0.225)


class Normalising(torch.nn.Module):
    """Maps raw 0-255 pixels to logits, since geo-inference has no normalisation of its own."""

    def __init__(self, network: torch.nn.Module, dtype: torch.dtype) -> None:
        super().__init__()
        # Channels last is the fastest layout for PyTorch's convolutions.
        self.network = network.to(dtype=dtype, memory_format=torch.channels_last)
        self.dtype = dtype
        self.mean = torch.nn.Buffer(255 * torch.tensor(MEAN).view(1, 3, 1, 1))
        self.std = torch.nn.Buffer(255 * torch.tensor(STD).view(1, 3, 1, 1))

    def forward(self, pixels: torch.Tensor) -> torch.Tensor:
        scaled = (pixels.float() - self.mean) / self.std
        scaled = scaled.to(self.dtype).contiguous(memory_format=torch.channels_last)
        return self.network(scaled).float()


def load_network(weights: Path) -> torch.nn.Module:
    network: torch.nn.Module = smp.Unet("tu-resnet34", encoder_weights=None, classes=1)
    network.load_state_dict(load_file(weights))
    return network.eval()


def write_onnx(network: torch.nn.Module, path: Path) -> None:
    torch.onnx.export(
        network,
        (torch.zeros(1, 3, 512, 512),),
        path,
        input_names=["image"],
        dynamic_axes={"image": {0: "batch", 2: "height", 3: "width"}},
        dynamo=False,
    )


def write_torchscript(model: torch.nn.Module, path: Path) -> None:
    example = torch.zeros(1, 3, 512, 512, dtype=torch.uint8)
    traced = torch.jit.trace(model.eval(), example, check_trace=False)
    # Freezing folds BatchNorm into the convolutions, as ONNX Runtime does.
    torch.jit.freeze(traced).save(str(path))


@torch.no_grad()
def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("weights", type=Path, help="state dict of smp.Unet('tu-resnet34')")
    parser.add_argument("outdir", type=Path)
    args = parser.parse_args()
    args.outdir.mkdir(parents=True, exist_ok=True)
    write_onnx(load_network(args.weights), args.outdir / "model.onnx")
    for precision, dtype in {"fp32": torch.float32, "bf16": torch.bfloat16}.items():
        model = Normalising(load_network(args.weights), dtype)
        write_torchscript(model, args.outdir / f"model-{precision}.pt")


if __name__ == "__main__":
    main()
