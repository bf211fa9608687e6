"""Walks nested containers as torch does."""

from collections.abc import Mapping
from typing import Any

import torch
from torch.utils._pytree import keystr, tree_flatten_with_path, tree_leaves, tree_map, tree_map_only, treespec_loads

__all__ = ["tree_leaves", "tree_map", "tree_map_only"]


def inputs_of_package(model: Any, args: tuple[Any, ...], kwargs: Mapping[str, Any]) -> dict[str, Any]:
    """The tensors of a call by name, in the order in which an AOTInductor package takes them."""
    keywords = treespec_loads(model.loader.get_call_spec()[0]).child(1).context if kwargs else ()
    given = {f"args[{at}]": each for at, each in enumerate(args)} | {it: kwargs.get(it) for it in keywords}
    leaves = ((name + keystr(path), leaf) for name in given for path, leaf in tree_flatten_with_path(given[name])[0])
    return {name: leaf for name, leaf in leaves if isinstance(leaf, torch.Tensor)}
