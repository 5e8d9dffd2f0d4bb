"""Prints docs/parameters.md from the declarations in trainables/parameters.py."""

import json

from trainables.models.parameters import DENSE, LAYERS, LOOP, MODELS, OPTIMIZATION, Parameter

_HEAD = """\
# Built-in parameters

Fix or search any of these under `space`. One that is left out has its default. A parameter with a
condition is sampled only in trials where the condition holds, and is refused if it never does.
A model's column gives its default. `width_N`, `kernel_size_N`, `stride_N` and `units_N`, such as
`width_1`, set the Nth convolution of `cnn`, or the Nth dense layer, alone.

This page is the output of `python -m scripts.parameter_tables`.
"""
_TAIL = """\
## Schedules

The rate changes at every step. Time begins when the warm-up ends: `t` is in epochs, and `f` is the
share of the remaining steps that is done.

| `schedule` | The rate, as a multiple of `learning_rate` |
| --- | --- |
| `constant` | 1 |
| `linear` | 1 - f |
| `cosine` | (1 + cos(pi f)) / 2 |
| `power` | 1 / (1 + t / `decay_epochs`) |
| `exponential` | `decay_factor` ^ (t / `decay_epochs`) |
| `piecewise` | The same, with the exponent rounded down |
| `plateau` | `plateau_factor` ^ the number of plateaus so far |
| `1cycle` | Straight lines through 0.1, 1, 0.1 and 0, at f = 0, 0.45, 0.9 and 1 |

## Metrics

These models report `loss`, `accuracy`, `val_loss`, `val_accuracy` and `val_balanced_accuracy`,
which is the mean of the classes' recalls. The losses are plain cross-entropy, without label
smoothing or penalties, so that they can be compared between trials.
"""
_ABOUT = {
    "mlp": "The flattened image, then dense layers. With no hidden layer, it reads neither\n"
    "`activation` nor `batch_norm`. Muon, which leaves the last layer to Adam, is then Adam: it\n"
    "reads neither `muon_scale` nor `momentum`, and a study of such trials alone is refused.",
    "cnn": "Blocks of convolutions, each ending in a pooling, and then dense layers. A trial\n"
    "whose image shrinks to nothing fails, with that reason, and the study goes on.",
    "fast_cnn": "A frozen whitening layer; blocks of convolution, batch norm and activation, with\n"
    "a pooling after each block's first convolution; global max pooling; and a linear head. It\n"
    "follows Keller Jordan's airbench (arXiv 2404.00498). Pooling is skipped below 6x6. `width_N`\n"
    "and `convs_per_block_N` set the Nth block alone. The whitening layer is fitted after\n"
    "`normalization`, so `unit`, `symmetric` and `none` give the same model, but for rounding.\n\n"
    "Muon resets the norm of each convolution's kernel at every step. `weight_decay` lowers that\n"
    "norm, by `rate * weight_decay` of itself a step, until the steps make up for it. As in any\n"
    "layer that feeds batch norm, a smaller kernel is then turned further by each step. `l1` and\n"
    "`l2` change the direction of those kernels' steps, but cannot lower their norm.",
}


def _default(parameter: Parameter) -> str:
    value = parameter.default
    return "unset" if value is None else value if isinstance(value, str) else json.dumps(value)


def _table(names: list[str], models: list[str]) -> str:
    defaults = ["Default"] if len(models) == 1 else [f"`{model}`" for model in models]
    rows = [["Name", "Values", *defaults, "Meaning"], ["---"] * (3 + len(models))]
    for name in names:
        declared = [MODELS[model].declared[name] for model in models]
        reader = declared[-1].read_when
        meaning = declared[0].help + (f". Read when {reader.text}" if reader else "")
        rows.append([f"`{name}`", declared[0].allowed, *map(_default, declared), meaning])
    return "\n".join(f"| {' | '.join(row)} |" for row in rows)


def page() -> str:
    everyone = list(MODELS)
    shared = {
        "Layers": (LAYERS, everyone),
        "Dense layers and normalisation": (DENSE, ["mlp", "cnn"]),
        "Optimisation": (OPTIMIZATION, everyone),
        "The loop, also for your own models": (LOOP, everyone),
    }
    common = {parameter.name for group, _ in shared.values() for parameter in group}
    sections = [_HEAD]
    for model, parameters in MODELS.items():
        own = [name for name in parameters.declared if name not in common]
        table = f"\n{_table(own, [model])}\n" if own else ""
        sections.append(f"## {model}\n\n{_ABOUT[model]}\n{table}")
    for title, (group, models) in shared.items():
        sections.append(f"## {title}\n\n{_table([p.name for p in group], models)}\n")
    return "\n".join([*sections, _TAIL])


if __name__ == "__main__":
    print(page(), end="")
