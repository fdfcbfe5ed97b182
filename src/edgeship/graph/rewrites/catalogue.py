"""Every rewrite. To add a file of rules, add its name to the import below."""

from types import ModuleType

from edgeship.graph.rewrites.engine.rule import Rule
from edgeship.graph.rewrites.rules import (  # noqa: F401
    activations,
    arithmetic,
    axes,
    convolution,
    deconvolution,
    filters,
    fitting,
    indexing,
    layout,
    normalisation,
    pooling,
    products,
    ranks,
    reduction,
    resizing,
    slicing,
    substitutes,
)

_FAMILIES = [module for module in globals().values() if isinstance(module, ModuleType)]
RULES = tuple(dict.fromkeys(item for module in _FAMILIES for item in vars(module).values() if isinstance(item, Rule)))
