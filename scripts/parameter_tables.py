"""Prints docs/parameters.md from the declarations in trainables/parameters.py."""

import json

from trainables.parameters import LOOP, MODELS, OPTIMIZATION, Parameter

_HEAD = """\
# Built-in parameters

Fix or search any of these under `space`. One that is left out has its default. A parameter with a
condition is sampled only in trials where the condition holds, and is refused if it never does.

This page is the output of `python -m scripts.parameter_tables`.
"""
_ABOUT = {
    "cnn": "Blocks of convolutions, each ending in a pooling, and then dense layers. Pooling is\n"
    "skipped once the image is one pixel wide. `width_N` and `units_N`, such as `width_1`, set\n"
    "the Nth convolution or dense layer alone.",
    "fast_cnn": "A frozen whitening layer; blocks of convolution, pooling, batch norm,\n"
    "activation, convolution, batch norm and activation; global max pooling; and a linear head.\n"
    "It follows Keller Jordan's airbench (arXiv 2404.00498). Pooling is skipped below 6x6.",
}


def _default(parameter: Parameter) -> str:
    value = parameter.default
    return "unset" if value is None else value if isinstance(value, str) else json.dumps(value)


def _table(names: list[str], models: list[str]) -> str:
    defaults = ["Default"] if len(models) == 1 else [f"`{model}`" for model in models]
    rows = [["Name", "Values", *defaults, "Meaning"], ["---"] * (3 + len(models))]
    for name in names:
        declared = [MODELS[model].declared[name] for model in models]
        reader = declared[0].read_when
        meaning = declared[0].help + (f". Read when {reader.text}" if reader else "")
        rows.append([f"`{name}`", declared[0].allowed, *map(_default, declared), meaning])
    return "\n".join(f"| {' | '.join(row)} |" for row in rows)


def page() -> str:
    shared = {"Optimisation": OPTIMIZATION, "The loop, also for your own models": LOOP}
    common = {parameter.name for group in shared.values() for parameter in group}
    sections = [_HEAD]
    for model, parameters in MODELS.items():
        own = [name for name in parameters.declared if name not in common]
        sections.append(f"## {model}\n\n{_ABOUT[model]}\n\n{_table(own, [model])}\n")
    for title, group in shared.items():
        table = _table([parameter.name for parameter in group], list(MODELS))
        sections.append(f"## {title}\n\nEach model's column gives its default.\n\n{table}\n")
    return "\n".join(sections)


if __name__ == "__main__":
    print(page(), end="")
