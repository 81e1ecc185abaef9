"""Better predictions without labels: --tta and --adapt."""

from pathlib import Path

import numpy as np
import torch
from affine import Affine

from geodamage.learn.model_file import load_model
from tests import made
from tests.made import ORIGIN, cli, cli_json, read, refusal, texture, write_image


def test_tta_is_the_mean_over_all_flips_and_turns(random_model):
    pixels, network, views = texture(256, 256), load_model(random_model), []
    for mirrored in (pixels, pixels[..., ::-1]):
        for turns in range(4):
            seen = np.rot90(mirrored, turns, (1, 2)).transpose(1, 2, 0)
            with torch.no_grad():
                scores = np.rot90(network(torch.from_numpy(seen.copy())[None])[0], -turns, (1, 2))
            views.append(scores if mirrored is pixels else scores[..., ::-1])
    line = f"predict {write_image('a.tif', pixels)} --model {random_model} --precision fp32"
    cli(f"{line} --tta -o out.tif")
    assert abs(read("out.tif") - 100 * np.mean(views, 0)).max() <= 1
    assert abs(read("out.tif") - 100 * views[0]).max() > 5
    assert "settings (tta)" in refusal(f"{line} -o out.tif")


def test_adapting_undoes_part_of_a_change_of_light_whatever_the_blocks(random_model):
    pixels = texture(300, 600)
    write_image("usual.tif", pixels)
    write_image("dim.tif", pixels // 3)
    line = f"--model {random_model} --precision fp32"
    cli(f"predict usual.tif dim.tif {line} -o plain")
    cli(f"predict dim.tif {line} --adapt -o adapted.tif")
    cli(f"predict dim.tif {line} --adapt --block-size 512 -o blocks.tif")
    truth = read("plain/usual.tif").astype(int)
    assert (
        abs(read("adapted.tif") - truth).mean() < 0.95 * abs(read("plain/dim.tif") - truth).mean()
    )
    assert np.array_equal(read("adapted.tif"), read("blocks.tif"))
    assert not list(Path().glob(".*"))


def test_all_images_share_the_statistics_and_a_bad_one_fails_alone(random_model, model):
    write_image("in/a.tif", texture(100, 100))
    line = f"predict in --model {random_model} --adapt -o out"
    cli(line)
    assert cli_json(line)["images"][0]["status"] == "unchanged"
    alone = read("out/a.tif")
    write_image("in/b.tif", made.plain(400, 400), ORIGIN @ Affine.translation(500, 0))
    Path("in/c.tif").write_text("broken")
    states = [image["status"] for image in cli_json(line, code=1)["images"]]
    assert states == ["written", "written", "failed"]
    assert not np.array_equal(read("out/a.tif"), alone)
    assert "no BatchNorm" in refusal(f"predict in/a.tif --model {model} --adapt -o x.tif")
