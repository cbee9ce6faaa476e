"""What the classifiers that are judged by their error share."""

from jax import Array
from jaxtyping import Float, Int

from zoo.recipe import Mean, Objective, Outputs, Tree

ERROR = Objective("val/error", "lower")


def judge(
    losses: Float[Array, "batch"], scores: Float[Array, "batch classes"], label: Int[Array, "batch"]
) -> dict[str, Mean | Array]:
    """The rows of an evaluation. The guess is the class with the highest score."""
    guess = scores.argmax(-1)
    return {"loss": Mean(losses), "error": Mean(guess != label), "label": label, "guess": guess}


def accuracy(_: Tree, outputs: Outputs) -> dict[str, float]:
    """A `score`, so that every classifier's result has the same metric to compare."""
    return {"accuracy": (outputs["guess"] == outputs["label"]).mean()}
