"""Prints docs/parameters.md from the declarations in trainables/models."""

import json

from trainables.models.parameters import Parameter, Parameters
from trainables.models.shared_parameters import DENSE, LAYERS, LOOP, OPTIMIZATION
from trainables.models.table import MODELS

_HEAD = """\
# Built-in parameters

These are the parameters of the built-in models. Under `space`, give one a value to fix it, or a
list or a range to search it. A parameter that you leave out has its default.

```yaml
model: cnn
space:
  batch_size: 64                                      # fixed
  optimizer: [adam, sgd]                              # searched
  learning_rate: {min: 1e-4, max: 1e-2, log: true}
  momentum: [0.8, 0.9]                                # sampled only in the trials that use sgd
```

- In a table for several models, each model's column gives its default.
- "Read when" gives a parameter's condition. The parameter is sampled only in trials where that
  holds, and is refused if it never does.
- A number after `width`, `kernel_size`, `stride` or `units` sets one layer alone: `width_1` is the
  first convolution of `cnn`, and `units_2` is the second dense layer.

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

These models report `loss`, `accuracy`, `val_loss`, `val_accuracy`, and three
[scores for imbalanced classes](search.md#imbalanced-classes): `val_balanced_accuracy`,
`val_macro_f1` and `val_auc`. The losses are plain cross-entropy, without label smoothing,
penalties or class weights, so that they can be compared between trials.
"""


def _default(parameter: Parameter) -> str:
    value = parameter.default
    if value is None:
        return "unset"
    return value if isinstance(value, str) else json.dumps(value)


def _table(names: list[str], models: list[str]) -> str:
    defaults = ["Default"] if len(models) == 1 else [f"`{model}`" for model in models]
    rows = [["Name", "Values", *defaults, "Meaning"], ["---"] * (3 + len(models))]
    for name in names:
        declared = [MODELS[model].parameters.declared[name] for model in models]
        condition = declared[-1].read_when
        meaning = declared[0].help + (f". Read when {condition.text}" if condition else "")
        rows.append([f"`{name}`", declared[0].allowed, *map(_default, declared), meaning])
    return "\n".join(f"| {' | '.join(row)} |" for row in rows)


def _has_all(parameters: Parameters, group: tuple[Parameter, ...]) -> bool:
    return all(parameter.name in parameters.declared for parameter in group)


def page() -> str:
    shared = {
        "Layers": LAYERS,
        "Dense layers and normalisation": DENSE,
        "Optimisation": OPTIMIZATION,
        "The loop, also for your own models": LOOP,
    }
    readers = {
        title: [name for name, model in MODELS.items() if _has_all(model.parameters, group)]
        for title, group in shared.items()
    }
    sections = [_HEAD]
    for model, described in MODELS.items():
        parameters = described.parameters
        common = {p.name for title in shared if model in readers[title] for p in shared[title]}
        own = [name for name in parameters.declared if name not in common]
        table = f"\n{_table(own, [model])}\n" if own else ""
        sections.append(f"## {model}\n\n{described.about}\n{table}")
    for title, group in shared.items():
        sections.append(f"## {title}\n\n{_table([p.name for p in group], readers[title])}\n")
    return "\n".join([*sections, _TAIL])


if __name__ == "__main__":
    print(page(), end="")
