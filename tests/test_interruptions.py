"""Kills, full disks and lost workers. Real processes throughout."""

import resource
import signal
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest

from geodamage.store.staging import staged
from tests import made
from tests.made import (
    cli,
    ground,
    read,
    refusal,
    start,
    texture,
    wait_for,
    write_image,
    write_polygons,
    write_scores,
)


def parts(folder="."):
    return list(Path(folder).glob(".*.blocks/*/*.npz"))


def snapshot():
    visible = (
        p for p in Path().rglob("*") if p.is_file() and not any(n.startswith(".") for n in p.parts)
    )
    return {path: path.read_bytes() for path in visible}


@pytest.mark.parametrize("stop", [signal.SIGINT, signal.SIGKILL])
def test_a_stopped_write_leaves_the_earlier_output(stop):
    write_image("a.tif", texture(64, 64))
    cli("prepare a.tif -o out.tif")
    write_image("a.tif", texture(1000, 1000), made.ORIGIN @ made.Affine.scale(6))
    before, process = snapshot(), start("prepare a.tif -o out.tif --threads 1")
    wait_for(Path(".out.tif.partial/new/out.tif").exists, process)
    process.send_signal(stop)
    assert "Traceback" not in process.communicate()[1] and process.returncode
    assert snapshot() == before
    cli("prepare a.tif -o out.tif --resolution 0.3 --overwrite")
    assert sorted(path.name for path in Path().iterdir()) == ["a.tif", "out.tif"]


@pytest.mark.parametrize(
    ("line", "largest"),
    [
        ("prepare a.tif -o out.tif", "out.tif"),
        ("predict a.tif --model {model} -o out.tif --block-size 512", "out.tif"),
        ("vectorize scores.tif -o out.gpkg", "out.gpkg"),
        ("tile a.tif --labels labels.gpkg -o set", "set/scenes/*/image.tif"),
    ],
)
def test_a_full_disk_fails_and_loses_nothing(line, largest, model):
    write_image("a.tif", texture(700, 1100))
    write_scores("scores.tif", hole=texture(300, 300)[0] // 3)
    write_polygons("labels.gpkg", [ground(0, 0, 1000, 600)], "hole")
    line = line.format(model=model) + " --overwrite"
    cli(line)
    size, before = next(Path().glob(largest)).stat().st_size, snapshot()
    usual = resource.getrlimit(resource.RLIMIT_FSIZE)
    for limit in (2000, size // 3, size * 9 // 10, size - 3000, size - 10):
        resource.setrlimit(resource.RLIMIT_FSIZE, (limit, usual[1]))
        try:
            result = made.CliRunner().invoke(made.app, line.split())
        finally:
            resource.setrlimit(resource.RLIMIT_FSIZE, usual)
        assert result.exit_code == 1 and "disk space" in result.stderr, (limit, size, result.output)
        assert snapshot() == before


def test_a_rerun_with_nothing_to_do_clears_what_a_kill_left():
    write_image("a.tif", texture(64, 64))
    cli("prepare a.tif -o out.tif")
    for folder in (".out.tif.partial/new", ".out.tif.blocks/job"):
        Path(folder).mkdir(parents=True)
    assert "unchanged" in cli("prepare a.tif -o out.tif").stdout
    assert not list(Path().glob(".*"))


def test_two_writers_of_one_output():
    write_image("a.tif", texture(64, 64))
    with staged(Path("out.tif")) as draft:
        process = start("prepare a.tif -o out.tif")
        assert "Another process" in process.communicate()[1]
        draft.write_text("first")
    assert Path("out.tif").read_text() == "first"


@pytest.fixture
def job(random_model):
    write_image("in/a.tif", texture(1500, 2500))
    line = f"in --model {random_model} --block-size 512 --threads 1"
    cli(f"predict {line} -o calm")
    return line


def kill_midway(line):
    process = start(line)
    wait_for(lambda: len(parts("out/predictions")) >= 3, process)
    process.kill()
    process.communicate()
    assert not Path("out/predictions/a.tif").exists() and not Path("out/manifest.json").exists()


def test_a_killed_run_carries_on_to_the_same_result(job):
    line = f"run {job} --min-area 5 -o out"
    kill_midway(line)
    done = len(parts("out/predictions"))
    parts("out/predictions")[0].write_bytes(b"")  # as a power cut may leave it
    assert f"resuming, with {done - 1} of 15 blocks" in cli(line).stderr
    assert np.array_equal(read("out/predictions/a.tif"), read("calm/a.tif"))
    assert not list(Path("out").rglob(".*"))


def test_a_killed_run_starts_afresh_on_a_changed_image(job):
    line = f"run {job} --min-area 5 -o out"
    kill_midway(line)
    write_image("in/a.tif", texture(600, 2500, seed=1))
    assert "resuming" not in cli(line).stderr
    cli(f"predict {job} -o calm")
    assert np.array_equal(read("out/predictions/a.tif"), read("calm/a.tif"))


def test_a_cluster_that_loses_a_worker_gives_the_same_result(job, monkeypatch):
    distributed = pytest.importorskip("distributed")
    write_image("in/b.tif", texture(300, 700, seed=2))
    cli(f"predict {job} -o calm")
    options = {
        "host": "127.0.0.1",
        "dashboard_address": None,
        "scheduler_kwargs": {"dashboard": False},
    }
    with (
        distributed.LocalCluster(n_workers=0, **options) as cluster,
        distributed.Client(cluster) as client,
    ):
        address = cluster.scheduler_address
        command = [
            sys.executable,
            "-m",
            "distributed.cli.dask_worker",
            address,
            "--host",
            "127.0.0.1",
        ]
        command += ["--nthreads", "1", "--no-nanny", "--no-dashboard"]
        workers = [subprocess.Popen(command, stderr=subprocess.DEVNULL, cwd="in") for _ in range(2)]
        try:
            client.wait_for_workers(2, timeout=120)
            process = start(f"predict {job} --scheduler {address} -o out")
            wait_for(lambda: len(parts("out")) >= 4, process)
            assert all(client.run(lambda dask_worker: dask_worker.state.executed_count).values())
            workers[0].kill()
            assert process.wait(180) == 0, process.communicate()
        finally:
            for worker in workers:
                worker.kill()
                worker.wait()
    for name in ("a.tif", "b.tif"):
        assert np.array_equal(read(f"out/{name}"), read(f"calm/{name}"))
    monkeypatch.setattr("geodamage.pipeline.predicting.engine.CONNECT_SECONDS", 0.2)
    assert "No Dask scheduler" in refusal(f"predict {job} --scheduler {address} -o late")


def test_an_interrupt_while_a_folder_is_replaced_puts_it_back(monkeypatch):
    Path("my.gdb").mkdir()
    Path("my.gdb/table").write_text("mine")
    rename = Path.replace

    def interrupted(self, target):
        if self.parent.name == "new":
            raise KeyboardInterrupt
        return rename(self, target)

    monkeypatch.setattr(Path, "replace", interrupted)
    monkeypatch.setattr("geodamage.store.staging._exchange", lambda *_: False)  # as off Linux
    with pytest.raises(KeyboardInterrupt), staged(Path("my.gdb")) as draft:
        draft.mkdir()
    assert snapshot() == {Path("my.gdb/table"): b"mine"}
