"""A model as one safetensors file. Loading it runs no code."""

from pathlib import Path

from safetensors.torch import load_file, save

from geodamage.errors import GeodamageError, InputError
from geodamage.geo.files import PathLike
from geodamage.geo.memory import release_memory
from geodamage.learn.networks import Model, build_model
from geodamage.store.card import read_card
from geodamage.store.staging import staged


def save_model(model: Model, path: Path) -> None:
    weights = {name: w.cpu().contiguous() for name, w in model.network.state_dict().items()}
    release_memory()
    with staged(path) as draft:
        draft.write_bytes(save(weights, model.card.header))


def load_model(path: PathLike) -> Model:
    model, weights = build_model(read_card(path)), load_file(path)
    # In 8 bits a NaN would turn into an ordinary number, and so into a blank map.
    if not all(tensor.isfinite().all() for tensor in weights.values()):
        raise GeodamageError(f"{path} has weights that are NaN or infinite. Train it again.")
    try:
        model.network.load_state_dict(weights)
    except RuntimeError as error:
        raise InputError(f"{path} has weights that do not fit its architecture.") from error
    return model.eval()
