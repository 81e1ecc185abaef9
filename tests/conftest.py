import os

import pytest

from tests import made, pairs

# The hub's client reads this once, when a test module imports it.
os.environ["HF_HUB_OFFLINE"] = "1"


@pytest.fixture(scope="session", autouse=True)
def isolated(tmp_path_factory):
    """No user's cache, and the colour-rule network that `made.pixel_model` names."""
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("GEODAMAGE_CACHE", str(tmp_path_factory.mktemp("cache")))
        patch.setenv("OMP_NUM_THREADS", "1")
        from geodamage.learn import networks

        create = networks.create

        def ruled(card, *rest):
            if "rule" not in card.training:
                return create(card, *rest)
            return pairs.RoofRule() if card.graded else made.ColourRule(card)

        patch.setattr(networks, "create", ruled)
        yield


@pytest.fixture(autouse=True)
def in_scratch_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


@pytest.fixture(scope="session")
def model(tmp_path_factory):
    """Calls strong red `decking` and strong blue `hole`, pixel by pixel."""
    return made.pixel_model(tmp_path_factory.mktemp("model") / "rule.safetensors")


@pytest.fixture(scope="session")
def grader(tmp_path_factory):
    """Grades the houses of `pairs`, pixel by pixel."""
    return pairs.grading_model(tmp_path_factory.mktemp("model") / "grader.safetensors")


@pytest.fixture(scope="session")
def random_model(tmp_path_factory):
    """A real U-Net, whose scores depend on what else is in the window."""
    return made.random_model(tmp_path_factory.mktemp("model") / "random.safetensors")


@pytest.fixture
def in_torch(monkeypatch):
    """Models run in torch, as where OpenVINO is missing. That also saves converting each."""
    from geodamage.learn import runtime

    monkeypatch.setattr(runtime, "find_spec", lambda name: None)
    runtime._load.cache_clear()
    yield
    runtime._load.cache_clear()


@pytest.fixture
def untuned(monkeypatch):
    """Trainings skip their closing measurements, which take longer than a few steps do."""
    monkeypatch.setattr("geodamage.learn.training.tuned_card", lambda run, *_: run.model.card)


@pytest.fixture
def real_data():
    if "GEODAMAGE_DATA" not in os.environ:
        pytest.skip("GEODAMAGE_DATA is not set")
    return made.Path(os.environ["GEODAMAGE_DATA"])
