"""Taking a model through the OpenVX back end, and comparing what runs with ONNX Runtime."""

import numpy as np

from edgeship.files import write_json
from edgeship.graph import runtime
from edgeship.graph.files import describe_io, save
from edgeship.graph.nodes import shape
from edgeship.targets.base import Build


def bundled(model, target, folder):
    """The bundle of an imported model, with what the runner needs of a manifest."""
    profile = target.profile()
    assert not {node.name: refusal for node in model.graph if (refusal := profile.refusal(node))}
    bundle = folder / "bundle"
    bundle.mkdir(parents=True)
    save(model, folder / "float.onnx")
    built = target.build(Build(folder, folder, None, None, {}, bundle, folder))
    (bundle / "runner.py").write_bytes(target.runner().read_bytes())
    write_json(bundle / "manifest.json", {"runtime": built.runtime} | describe_io(model))
    return bundle


def random_frames(model, count=1):
    rng = np.random.default_rng(0)
    return [{x.name: rng.standard_normal(shape(x), np.float32) for x in model.graph.inputs} for _ in range(count)]


def errors(source, target, bundle, frames):
    """For each output, the largest difference from the source model, over its largest value."""
    session = runtime.session(source, threads=1)
    worst = {}
    for frame, found in zip(frames, list(target.run(bundle, frames)), strict=True):
        for name, expected in runtime.run(session, frame).items():
            assert found[name].shape == expected.shape
            error = np.abs(found[name] - expected).max() / np.abs(expected).max()
            worst[name] = float(np.maximum(worst.get(name, 0), error))
    return worst
