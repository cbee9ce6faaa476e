"""What a user should know of the disk under a run folder, in Colab and on Google Drive."""

import os

import jax
from rich.filesize import decimal

from zoo.recipe import Tree
from zoo.runs.folder import RunFolder


def about_folder(folder: RunFolder) -> str:
    if "COLAB_RELEASE_TAG" not in os.environ or folder.is_on_drive or not folder.is_local:
        return f"Run folder {folder.name}"
    return (
        f"Run folder {folder.name}, on Colab's temporary disk: it is lost when the runtime ends. "
        "To keep a run, put it on Google Drive."
    )


def about_drive(state: Tree, weights: Tree) -> str:
    size = sum(leaf.size * leaf.dtype.itemsize for leaf in jax.tree.leaves((state, weights)))
    return (
        f"Each checkpoint takes up to {decimal(size)} of Google Drive. Those that are replaced go "
        "to its trash, and count against your quota until you empty that."
    )
