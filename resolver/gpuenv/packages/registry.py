"""The frameworks, by name."""

from gpuenv.model.addition import Addition, needed_by
from gpuenv.model.request import Request
from gpuenv.packages.framework import Framework
from gpuenv.packages.jax import Jax
from gpuenv.packages.tensorflow import TensorFlow
from gpuenv.packages.torch.framework import Torch
from gpuenv.rules.recipes import is_addon
from gpuenv.tables import settings

BY_NAME: dict[str, Framework] = {framework.name: framework for framework in (Torch(), TensorFlow(), Jax())}


def implied_frameworks(request: Request) -> list[Addition]:
    """Return the frameworks that the request needs without naming them, as far as the tables can tell."""
    compiled = {*request.from_source, *settings("torch")["compiled_dependents"]}
    users = {
        "torch": [*(name for name in request.names() if is_addon(name) or name in compiled), *request.folders],
        "jax": [name for name in request.names() if name in BY_NAME["jax"].companions],
    }
    return [needed_by(names[:1], name) for name, names in users.items() if names and name not in request.names()]
