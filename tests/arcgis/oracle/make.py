"""Makes the stored scores with mmsegmentation itself, on the CPU.

    pip install --no-deps --target build/mm mmsegmentation==1.2.2 mmdet==3.3.0 \\
        mmcv-lite==2.1.0 mmengine==0.10.7 addict yapf termcolor prettytable wcwidth \\
        terminaltables pycocotools six ftfy
    PYTHONPATH=.:build/mm python tests/arcgis/oracle/make.py small tests/arcgis/oracle

With `large` and another folder it does the same for Swin-L. The tests check that too when
GEODAMAGE_LARGE_ORACLE names the folder.
"""

import json
import sys
from importlib.machinery import ModuleSpec
from pathlib import Path
from unittest.mock import MagicMock

import numpy as np
import torch

from tests.arcgis.weights import CASES, pixels, random_weights

# mmcv-lite has no compiled operators, and on a CPU none is called.
sys.modules["mmcv._ext"] = MagicMock(__spec__=ModuleSpec("mmcv._ext", None))

import mmseg  # noqa: E402
from mmengine import Config  # noqa: E402
from mmseg.registry import MODELS  # noqa: E402
from mmseg.utils import register_all_modules  # noqa: E402

CONFIG = (
    ".mim/configs/mask2former/mask2former_swin-l-in22k-384x384-pre_8xb2-90k_cityscapes-512x1024.py"
)
STEP = 3  # of the pixels that are stored


def network(classes, small):
    config = Config.fromfile(Path(mmseg.__file__).parent / CONFIG).model
    backbone, head = config.backbone, config.decode_head
    backbone.init_cfg, head.num_classes = None, classes + 1
    head.loss_cls.class_weight = [1.0] * (classes + 2)
    head.pixel_decoder.norm_cfg = {"type": "BN"}
    if small:
        backbone.update(embed_dims=8, depths=[2, 2, 2, 2], num_heads=[1, 2, 2, 4], window_size=3)
        head.update(in_channels=[8, 16, 32, 64], feat_channels=32, out_channels=32, num_queries=7)
        encoder, decoder = head.pixel_decoder.encoder, head.transformer_decoder
        encoder.num_layers, decoder.num_layers = 2, 4
        for layer in (encoder.layer_cfg, decoder.layer_cfg):
            layer.ffn_cfg.update(embed_dims=32, feedforward_channels=48)
            for attention in {"self_attn_cfg", "cross_attn_cfg"} & set(layer):
                layer[attention].update(embed_dims=32, num_heads=2)
        head.positional_encoding.num_feats = head.pixel_decoder.positional_encoding.num_feats = 16
    return MODELS.build(config).eval()


def normalised(rgb, case):
    bands = case.get("ExtractBands", [0, 1, 2])
    if stats := case.get("NormalizationStats"):
        low, high, mean, std = (np.array(values)[bands] for values in stats.values())
    else:
        low, high, mean, std = 0, 255, (0.485, 0.456, 0.406), (0.229, 0.224, 0.225)
    image = ((rgb[..., bands].astype(float) - low) / (high - low) - mean) / std
    return torch.from_numpy(image).float().permute(2, 0, 1)[None]


def main(size, folder):
    register_all_modules()
    side = 128 if size == "small" else 512
    for name, case in CASES.items():
        model = network(len(case["Classes"]), size == "small")
        shapes = {key: list(tensor.shape) for key, tensor in model.state_dict().items()}
        weights = random_weights(shapes)
        weights |= {k: v for k, v in model.state_dict().items() if k.endswith("position_index")}
        model.load_state_dict(weights)
        about = dict.fromkeys(("img_shape", "pad_shape"), (side, side))
        with torch.no_grad():
            scores = model.encode_decode(normalised(pixels(side), case), [about])[0].numpy()
        np.savez_compressed(
            Path(folder, f"{name}.npz"),
            scores=scores[:, ::STEP, ::STEP],
            shapes=json.dumps(shapes),
            side=side,
        )


if __name__ == "__main__":
    main(*sys.argv[1:])
