"""A config as a person would write it."""

import io
from collections.abc import Sequence
from typing import Any

from ruamel.yaml import YAML
from ruamel.yaml.representer import SafeRepresenter

from cluster.config import pasted
from cluster.config.schema import Config, Search
from cluster.config.space.domains import Choice, Domain


def entry(domain: Domain) -> Any:
    """The domain in its shortest form: one value, a list, or else a mapping."""
    if not isinstance(domain, Choice) or domain.when:
        return domain.model_dump(mode="json", exclude_defaults=True)
    is_scalar = domain.size == 1 and not isinstance(domain.values[0], list | dict)
    return domain.values[0] if is_scalar else domain.values


def plain(config: Config) -> dict[str, Any]:
    """The config as plain data, without the keys that have their defaults."""
    keys = config.model_dump(mode="json", exclude_defaults=True)
    search = keys.setdefault("search", {})
    search["reduction"] = config.search.reduction  # its default depends on the scheduler
    if search["reduction"] == Search(scheduler=config.search.scheduler).reduction:
        del search["reduction"]
    return keys | {"space": {name: entry(domain) for name, domain in config.space.items()}}


class _Representer(SafeRepresenter):
    def text(self, text: str) -> Any:
        """Without quotes, a no-break space would be refused as an accident when it is read."""
        style = '"' if pasted.has_any(text) else None
        return self.represent_scalar("tag:yaml.org,2002:str", text, style)


_Representer.add_representer(str, _Representer.text)


def dump(keys: dict[str, Any], comments: Sequence[str] = ()) -> str:
    yaml = YAML(typ="safe", pure=True)
    yaml.Representer = _Representer
    yaml.default_flow_style = None
    yaml.width = 4096
    yaml.representer.sort_base_mapping_type_on_output = False
    yaml.representer.ignore_aliases = lambda data: True
    text = io.StringIO()
    yaml.dump(keys, text)
    # A line break in a name would end the comment, and the rest would be read as YAML.
    lines = ("".join(c if c.isprintable() else " " for c in comment) for comment in comments)
    return "".join(f"# {line}\n" for line in lines) + text.getvalue()
