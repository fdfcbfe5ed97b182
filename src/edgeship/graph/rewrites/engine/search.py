"""Finding the cheapest chain of rules that turns a refused node into accepted ones."""

from collections.abc import Collection, Hashable, Iterator, Sequence
from contextlib import contextmanager
from math import prod
from typing import NamedTuple

import onnx_ir as ir

from edgeship.graph.analysis.macs import macs
from edgeship.graph.ir.nodes import is_weight, shape
from edgeship.graph.ir.operators import RESHAPES, WEIGHTED
from edgeship.graph.partition.constraints import Profile
from edgeship.graph.rewrites.engine.replacement import Replacement
from edgeship.graph.rewrites.engine.rule import Rule

DEPTH = 6  # the most rules in a chain
# An accelerator multiplies far faster than it moves memory or starts a layer, so both are priced in MACs too.
MACS_PER_ELEMENT = 32
MACS_PER_WEIGHT = 4  # read once and in order, where an element is written and read again
MACS_PER_LAYER = 30_000
LAST_RESORT = 10**18


class Choice(NamedTuple):
    """The first rule of a chain, with the cost of the whole chain and the depth at which it was found."""

    cost: int
    rule: Rule
    depth: int


class Search:
    """An iterative deepening search over the rules, which remembers its answer for each kind of node."""

    def __init__(self, profile: Profile, rules: Sequence[Rule], avoid: Collection[str] = ()) -> None:
        self.profile = profile
        self.avoid = avoid  # operators that no replacement may use
        self.rules = rules
        self.faults: dict[str, str] = {}  # rules that raised, and what
        self._known: dict[Hashable, list[Choice | None]] = {}  # the best choice within each depth

    def best(self, node: ir.Node, depth: int = DEPTH, exact: bool = True) -> Choice | None:
        """The cheapest chain of at most `depth` rules. With `exact` off, its first rule is an approximate one.

        Chains one step longer than the shortest that works well are tried too. Longer ones only take time.
        """
        if node.inputs[0] is None or node.inputs[0].dtype != ir.DataType.FLOAT:
            return None
        # A refusal that depends on the node's neighbours tells them apart by the value that it found.
        key = _signature(node), self.profile.refusal(node), exact
        found = self._known.setdefault(key, [None])
        while len(found) <= depth and not _settled(found):
            length, best = len(found), found[-1]
            for rule in self.rules:
                if node.op_type in rule.ops and rule.exact == exact:
                    cost = self._price(node, rule, length, best.cost if best else None)
                    best = best if cost is None else Choice(cost, rule, length)
            found.append(best)
        return found[min(depth, len(found) - 1)]

    def expand(self, node: ir.Node, depth: int = DEPTH) -> Replacement | None:
        """Builds the best chain. The caller commits or discards it."""
        choice, replacement = self.best(node, depth), Replacement(node)
        if choice is None or not replacement.build(choice.rule):
            replacement.draft.discard()
            return None
        for part in replacement.nodes:
            if self.refuses(part) and (inner := self.expand(part, choice.depth - 1)):
                replacement.rules += inner.rules
                inner.commit()
        return replacement

    def refuses(self, node: ir.Node) -> bool:
        return node.op_type in self.avoid or self.profile.refusal(node) is not None

    def _price(self, node: ir.Node, rule: Rule, depth: int, limit: int | None) -> int | None:
        """The cost of the best chain that starts with this rule. None unless one is accepted, below `limit`."""
        with self._trial(node, rule) as parts:
            if parts is None:
                return None
            refused = [part for part in parts if self.refuses(part)]
            # The 1 makes the shortest of several chains with the same result win.
            cost = 1 + LAST_RESORT * rule.last_resort + sum(_cost(part) for part in parts if part not in refused)
            for part in refused:
                if (limit is not None and cost >= limit) or (choice := self.best(part, depth - 1)) is None:
                    return None
                cost += choice.cost
            return cost if limit is None or cost < limit else None

    @contextmanager
    def _trial(self, node: ir.Node, rule: Rule) -> Iterator[list[ir.Node] | None]:
        """Builds the rule for the length of the block, and yields its nodes, or None if it declines."""
        name, node.name = node.name, "trial"  # keeps the good names free for the chain that wins
        replacement = Replacement(node)
        try:
            built = replacement.build(rule)
        except Exception as error:  # a fault in one rule must not cost the user the others, or the import
            self.faults.setdefault(rule.name, f"{type(error).__name__}: {error}")
            built = False
        yield replacement.nodes if built else None
        replacement.draft.discard()
        node.name = name


def _settled(found: list[Choice | None]) -> bool:
    """Whether a chain that is no last resort was found already, one depth before the last."""
    return len(found) > 1 and found[-2] is not None and found[-2].cost < LAST_RESORT


def _cost(node: ir.Node) -> int:
    written = 0 if node.op_type in RESHAPES else sum(prod(shape(value)) for value in node.outputs)
    weights = prod(shape(node.inputs[1])) if node.op_type in WEIGHTED and is_weight(node.inputs[1]) else 0
    return macs(node) + MACS_PER_ELEMENT * written + MACS_PER_WEIGHT * weights + (MACS_PER_LAYER if written else 1)


def _signature(node: ir.Node) -> Hashable:
    """Nodes that differ only in their weights are rewritten alike."""

    def describe(value: ir.Value | None) -> Hashable:
        if value is None:
            return None
        if (tensor := value.const_value) is None:
            return shape(value), value.dtype
        is_setting = tensor.size <= 4 or tensor.dtype.is_integer()  # such as a bound, scales or axes
        return shape(value), value.dtype, tensor.tobytes() if is_setting else b""

    attributes = sorted((name, str(item.value)) for name, item in node.attributes.items())
    return node.op_type, tuple(attributes), tuple(map(describe, node.inputs)), tuple(map(describe, node.outputs))
