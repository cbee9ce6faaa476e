"""The last phase of a stack that learned without labels: a copy of it learns to classify."""

import dataclasses
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import flax.linen as nn
import jax
import optax
from jax import Array
from jaxtyping import Float

from zoo.errors import Refusal
from zoo.layers.backprop import BackpropOptions, backprop_phase, mean_loss
from zoo.layers.classification import ClassifierOptions, Judge
from zoo.layers.noise import in_bulk
from zoo.layers.tied import shown
from zoo.options import Fraction, Positive, follows
from zoo.recipe import Batch, Compute, Figure, Outputs, Recipe, Tree

# Glorot's uniform range, times 4 because a sigmoid's slope is a quarter of tanh's.
SIGMOID_INIT = nn.initializers.variance_scaling(16, "fan_avg", "uniform")


@dataclass(frozen=True)
class FinetuneOptions(BackpropOptions, ClassifierOptions):
    """A `Config` inherits these flags, and has `widths`, if its layers can go on to classify."""

    finetune: bool = False
    """Afterwards, add a softmax and train the whole stack on the labels."""
    finetune_rate: Positive | None = follows("optimizer")
    """The peak rate of fine-tuning. None: --learning-rate."""
    finetune_share: Positive = 1.0
    """The steps of fine-tuning, as a multiple of one layer's."""
    dropout: Fraction = 0.0
    """The chance that a hidden unit is left out of a step of fine-tuning."""
    input_dropout: Fraction = 0.0
    """The same for an input."""
    pretrain: bool = True
    """--no-pretrain is the control: the same classifier from random weights, for all the steps."""


class Classifier(nn.Module):
    """A stack's encoders with a softmax on top. It returns logits."""

    widths: tuple[int, ...]
    classes: int
    dtype: Any = None
    dropout: float = 0.0
    input_dropout: float = 0.0

    @nn.compact
    def __call__(
        self, x: Float[Array, "batch values"], train: bool = False
    ) -> Float[Array, "batch classes"]:
        x = nn.Dropout(self.input_dropout, deterministic=not train)(x)
        for k, width in enumerate(self.widths):
            layer = nn.Dense(width, kernel_init=SIGMOID_INIT, dtype=self.dtype, name=f"tuned_{k}")
            x = nn.sigmoid(layer(x).astype(x.dtype))
            x = nn.Dropout(self.dropout, deterministic=not train)(x)
        return nn.Dense(self.classes, kernel_init=nn.initializers.zeros, name="head")(x)


def finetuned(
    stack: Recipe,
    options: Any,
    spec: Any,
    compute: Compute,
    inputs: Callable[[Tree, Batch], Array],
    encoders_of: Callable[[Tree], Tree],
) -> Recipe:
    """The `stack`'s recipe, followed by fine-tuning if the options ask for it.

    `inputs` takes the stack's variables, which are empty without pre-training, and a batch.
    `encoders_of` makes the parameters of `tuned_0`, `tuned_1`... from them.
    """
    if not options.finetune:
        if not options.pretrain:
            raise Refusal("--no-pretrain leaves nothing to train. Add --finetune.")
        return stack
    spec.require_classes(" Or add --no-finetune.")
    dropouts = options.dropout, options.input_dropout
    net: Any = Classifier(options.widths, len(spec.classes), compute.dtype, *dropouts)
    judge = Judge(options, spec)

    def init(previous: Tree, key: Array, sample: Batch) -> Tree:
        variables = previous["weights"] if previous else {}
        params = dict(net.init(key, inputs(variables, sample)[:1])["params"])
        if previous:  # the classifier tunes a copy, so the stack keeps what it could do
            params |= variables["params"] | encoders_of(variables)
        return {**variables, "params": params}

    def logits(variables: Tree, batch: Batch, key: Array | None = None) -> Array:
        rngs = {} if key is None else {"dropout": in_bulk(key)}
        return net.apply(variables, inputs(variables, batch), train=key is not None, rngs=rngs)

    def judged(variables: Tree, batch: Batch, key: Array | None) -> dict[str, Any]:
        scores, label = logits(variables, batch, key), batch["label"]
        return judge(optax.softmax_cross_entropy_with_integer_labels(scores, label), scores, label)

    def figures(variables: Tree, outputs: Outputs, key: Array) -> dict[str, Figure]:
        own = stack.figures(variables, outputs, key) if stack.figures else {}
        return {**own, "confusion": judge.confusion(outputs)}

    def score(variables: Tree, outputs: Outputs) -> dict[str, float]:
        own = stack.score(variables, outputs) if stack.score else {}
        return {**own, **judge.duties["score"](variables, outputs)}

    phase = backprop_phase(
        dataclasses.replace(options, learning_rate=options.finetune_rate or options.learning_rate),
        init=init,
        loss=mean_loss(judged),
        evaluate=lambda variables, batch, _: {**judged(variables, batch, None), **shown(batch)},
        name="fine-tuning",
        share=options.finetune_share,
        trains=["head", *(f"tuned_{k}" for k in range(len(options.widths)))],
    )
    duties: Any = judge.duties | {"score": score}
    return dataclasses.replace(
        stack,
        phases=[*stack.phases, phase],
        predict=lambda variables, batch: jax.nn.softmax(logits(variables, batch)),
        figures=figures,
        **duties,
    )
