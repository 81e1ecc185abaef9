"""Time one peer's prediction of a 0/1 mask, file to file.

The time covers loading the model and predicting, but no imports.
"""

import argparse
import os
import tempfile
from pathlib import Path

from common import report, stay_offline, timed


def torchscript(args: argparse.Namespace) -> str:
    return str(args.modeldir / f"model-{args.precision}.pt")


def habitat_mapper(args: argparse.Namespace) -> float:
    import onnxruntime
    from habitat_mapper import ModelConfig, ONNXModel

    onnxruntime.disable_telemetry_events()
    # The default normalisation is ImageNet's, and a local dependency is not downloaded.
    config = ModelConfig(
        name="benchmark",
        revision="20250101",
        dependencies=[str(args.modeldir.resolve() / "model.onnx")],
        model_filename="model.onnx",
        activation="sigmoid",
    )
    return timed(
        lambda: ONNXModel(config).process(
            args.image,
            args.out,
            crop_size=args.size,
            # Larger batches are no faster on a CPU, and mishandle runs of blank windows.
            batch_size=1,
            # The median blur is a second pass that the other tools do not make.
            blur_kernel_size=0,
            quiet=True,
        )
    )


def geo_inference(args: argparse.Namespace) -> float:
    import torch
    from geo_inference.geo_inference import GeoInference

    def run(folder: str) -> None:
        model = GeoInference(
            model=torchscript(args),
            work_dir=folder,
            device="gpu" if torch.cuda.is_available() else "cpu",
            num_classes=1,
            prediction_threshold=0.0,  # The model returns logits.
        )
        name = model(str(args.image), patch_size=args.size, workers=args.workers)
        Path(folder, name).replace(args.out)

    # It picks a random name for its output, so the mask is renamed afterwards.
    with tempfile.TemporaryDirectory(dir=args.out.parent) as folder:
        return timed(lambda: run(folder))


def geoai(args: argparse.Namespace) -> float:
    import geoai.utils  # noqa: F401  (predict_geotiff would import it on the clock)
    import torch
    from geoai.inference import predict_geotiff

    device = "cuda" if torch.cuda.is_available() else "cpu"
    return timed(
        lambda: predict_geotiff(
            torch.jit.load(torchscript(args), map_location=device),
            str(args.image),
            str(args.out),
            tile_size=args.size,
            overlap=round(args.size * args.overlap),
            batch_size=args.batch_size,
            output_dtype="uint8",
            output_nodata=255,
            preprocess_fn=lambda pixels: pixels,  # The model normalises.
            # Its blend shrinks values at the image's edge, which leaves a logit's sign alone.
            postprocess_fn=lambda logit: logit > 0,
            device=device,
            verbose=False,
        )
    )


PEERS = {"habitat-mapper": habitat_mapper, "geo-inference": geo_inference, "geoai": geoai}


def parse_args() -> argparse.Namespace:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("peer", choices=PEERS)
    parser.add_argument("modeldir", type=Path, help="folder written by export.py")
    parser.add_argument("image", type=Path, help="8-bit RGB GeoTIFF")
    parser.add_argument("out", type=Path)
    parser.add_argument("--size", type=int, default=512, help="window side in pixels")
    parser.add_argument("--overlap", type=float, default=0.5, help="share of the window side")
    parser.add_argument("--precision", choices=["fp32", "bf16"], default="fp32")
    parser.add_argument("--batch-size", type=int, default=1, help="geoai only")
    # geo-inference's own default leaves one core idle.
    parser.add_argument("--workers", type=int, default=os.cpu_count(), help="geo-inference only")
    args = parser.parse_args()
    if args.peer != "geoai" and args.overlap != 0.5:
        parser.error(f"{args.peer} has a fixed overlap of 0.5")
    if args.peer == "habitat-mapper" and args.precision != "fp32":
        parser.error("habitat-mapper runs the fp32 ONNX model only")
    return args


def main() -> None:
    args = parse_args()
    stay_offline()
    args.out.parent.mkdir(parents=True, exist_ok=True)
    report(PEERS[args.peer](args))


if __name__ == "__main__":
    main()
