"""From a model with static shapes to the canonical graph, rewritten for a target and partitioned."""

import logging
from collections.abc import Collection
from dataclasses import dataclass, field
from functools import partial
from pathlib import Path

import onnx_ir as ir

from edgeship.errors import UserError
from edgeship.frontends.onnx.shapes import make_static
from edgeship.frontends.settings import GivenShape
from edgeship.frontends.static_model import StaticModel
from edgeship.graph.analysis.macs import macs
from edgeship.graph.analysis.memory import Fusion, no_fusion, plan_memory
from edgeship.graph.ir.nodes import count_layers
from edgeship.graph.partition.constraints import Profile
from edgeship.graph.partition.offload import offload_record, outline_of, short_of_work
from edgeship.graph.partition.remedies import with_remedies
from edgeship.graph.partition.subgraphs import check_deny, partition
from edgeship.graph.passes.manager import Pass, PassResults, run_checked
from edgeship.graph.passes.pixels import Normalisation, seeded_pixels, take_pixels
from edgeship.graph.passes.schedule import CANONICAL, SCALES, tidying
from edgeship.graph.rewrites.apply import Rewritten, rewrite_refused
from edgeship.graph.rewrites.lowering.schedule import FOR_EVERY_TARGET, masks_as_arithmetic
from edgeship.graph.verify.reference import Reference
from edgeship.results.model import ImportRecord, OffloadCounts, PassCount

log = logging.getLogger(__name__)


@dataclass(frozen=True)
class ImportOptions:
    """What the import needs to know besides the target's profile."""

    rewrites: bool = True
    deny: Collection[str] = ()  # nodes and operators that the user wants on the CPU
    pixel_inputs: dict[str, Normalisation] = field(default_factory=dict)  # those to take as uint8, by name
    has_int8: bool = False  # whether the memory plan counts offloaded tensors as int8
    fused: Fusion = no_fusion
    state: Collection[str] = ()  # the outputs that are fed back


@dataclass(frozen=True)
class ImportedModel:
    """The canonical graph for one target, and the record of how it came about."""

    model: ir.Model
    record: ImportRecord
    failure: UserError | None  # why the target cannot take the model; the record still shows what was found


@dataclass
class _RewriteNotes:
    """What the pass that rewrites refused nodes found. It stays empty if that pass is off, or was undone."""

    offload_before: OffloadCounts | None = None
    rewritten: Rewritten = field(default_factory=Rewritten)


def import_file(path: Path | str, profile: Profile, shape: GivenShape = None) -> ir.Model:
    """The shapes and import stages in one call. Nodes that the target refuses stay in the graph."""
    return import_model(make_static(Path(path), shape), profile).model


def import_model(static: StaticModel, profile: Profile, options: ImportOptions | None = None) -> ImportedModel:
    """Brings a copy of the model to the canonical form, rewrites what the target refuses, and partitions it."""
    options = options or ImportOptions()
    source = static.model
    results, notes = _transform(source, profile, options)
    graph = results.model.graph

    check_deny(options.deny, [str(node.name) for node in graph], [str(node.name) for node in source.graph])
    placed = partition(graph, profile, options.deny)
    may_help = placed.refused and not options.rewrites
    rewritable = _rewritable(results.model, profile, options.deny, placed.refused) if may_help else set()
    placed = with_remedies(graph, placed, profile, set(static.record["tensors"]), rewritable, options.state)
    outline = outline_of(graph, placed.subgraph)
    offload = offload_record(outline, {str(node.name): why for node, why in placed.refused.items()})

    counts = static.record["steps"] | results.counts
    float_memory = plan_memory(graph, options.fused)
    record = ImportRecord(
        layers_before=static.record["layers"],
        layers_after=count_layers(graph),
        macs=sum(map(macs, graph)),
        macs_before=sum(map(macs, source.graph)),
        passes=[PassCount(name=name, count=count) for name, count in counts.items() if count],
        rewrites=notes.rewritten.applied,
        offers=notes.rewritten.offers,
        undone=results.undone + notes.rewritten.undone,
        max_error=static.record["max_error"] + results.max_error,
        offload=offload,
        offload_before=notes.offload_before or placed.counts(),
        graph=outline,
        memory=plan_memory(graph, options.fused, placed.subgraph) if options.has_int8 else float_memory,
        float_memory=float_memory,
    )
    _log_decisions(record, profile)
    return ImportedModel(results.model, record, _failure(record, profile))


def _transform(source: ir.Model, profile: Profile, options: ImportOptions) -> tuple[PassResults, _RewriteNotes]:
    """Runs every pass on a copy of `source`, and proves the result equal to it."""
    notes = _RewriteNotes()
    refused_names: list[str] = []

    def start() -> ir.Model:
        nonlocal notes
        notes = _RewriteNotes()  # each attempt has its own, and the last is the one that is kept
        model = source.clone()
        take_pixels(model.graph, options.pixel_inputs)
        return model

    def rewrite(model: ir.Model, only: str | None = None) -> int:
        if notes.offload_before is None:
            before = partition(model.graph, profile, options.deny)
            notes.offload_before = before.counts()
            refused_names[:] = [str(node.name) for node in before.refused]
        if refused_names:
            done = rewrite_refused(model, profile, options.deny, only=only)
            notes.rewritten.applied += done.applied
            notes.rewritten.offers += done.offers
            notes.rewritten.undone += done.undone
        return 0  # they are listed one by one instead

    def one_by_one() -> list[Pass]:
        return [Pass(f"the rewrite of '{name}'", partial(rewrite, only=name)) for name in refused_names]

    passes = [*FOR_EVERY_TARGET, *CANONICAL]
    if options.rewrites:
        passes += _for_target(profile, options.deny, Pass("rewrite refused nodes", rewrite, one_by_one))
    passes += SCALES
    reference = Reference(source, seeded_pixels(source.graph, options.pixel_inputs))
    results = run_checked(start, passes, reference)
    return results, notes


def _for_target(profile: Profile, deny: Collection[str], rewrite: Pass) -> list[Pass]:
    """The passes that `target.rewrites` turns on."""

    def is_refused(node: ir.Node) -> bool:
        return node.name not in deny and node.op_type not in deny and profile.refusal(node) is not None

    return [*masks_as_arithmetic(is_refused), rewrite, *tidying(lambda node: profile.refusal(node) is None)]


def _rewritable(model: ir.Model, profile: Profile, deny: Collection[str], refused: Collection[ir.Node]) -> set[str]:
    """The names of those refused nodes that would be gone, or taken, if the rewrites were on."""
    trial = model.clone()
    rewrite = Pass("rewrite", lambda model: len(rewrite_refused(model, profile, deny).applied))
    for step in _for_target(profile, deny, rewrite):
        step.run(trial)
    remaining = {node.name for node in partition(trial.graph, profile, deny).refused}
    return {str(node.name) for node in refused if node.name not in remaining}


def _log_decisions(record: ImportRecord, profile: Profile) -> None:
    for step in record["passes"]:
        log.info("Applied: %s (%d)", step["name"], step["count"])
    for rewrite in record["rewrites"]:
        log.info("Rewrote %s '%s' by %s", rewrite["op"], rewrite["node"], rewrite["rule"])
    for offer in record["offers"]:
        log.info("Did not rewrite '%s' by %s, which is approximate", offer["node"], offer["rule"])
    for undone in record["undone"]:
        log.info("Undid %s: %s", undone["name"], undone["detail"])
    offload = record["offload"]
    for refused in offload["refused"]:
        log.info("Refused %s '%s': %s", refused["op"], refused["node"], refused["reason"])
    counts = offload["offloaded"], offload["nodes"], offload["subgraphs"]
    log.info("%s takes %d of %d nodes, in %d subgraph(s)", profile.name, *counts)


def _failure(record: ImportRecord, profile: Profile) -> UserError | None:
    refused = record["offload"]["refused"]
    if not refused or profile.cpu_fallback:
        return short_of_work(record["graph"], record["offload"], profile)
    first = refused[0]
    return UserError(
        f"{profile.name} has no CPU fallback, and refuses {len(refused)} node(s). "
        f"The first is {first['op']} '{first['node']}': {first['reason']}",
        first["remedy"] or "Choose another target, such as target=onnxruntime.",
    )
