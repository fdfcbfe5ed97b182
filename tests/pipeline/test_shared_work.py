"""Part of a stage's work, kept in the store for other configs."""

import pytest

from edgeship.pipeline.stage import Stage
from edgeship.pipeline.store import Store
from edgeship.pipeline.work import Work, perform


@pytest.fixture
def measured():
    return []


@pytest.fixture
def build(tmp_path, measured):
    def build(scheme, probes=4, frames="a", code="1"):
        def fill(folder):
            measured.append(scheme)
            (folder / "value").write_text(f"{probes} {frames} {code}")

        def run(job):
            (job.out / "value").write_text((job.share({"probes": probes}, fill) / "value").read_text())

        recipe = {"stage": "own", "code": code, "libraries": {}, "params": {"scheme": scheme}, "sources": {}}
        work = Work(Stage("own", (), None, run), None, recipe | {"inputs": {"frames": frames}}, {}, {}, ())
        assert (perform(work, Store(tmp_path)).entry.folder / "value").read_text() == f"{probes} {frames} {code}"

    return build


@pytest.mark.parametrize("change", [{"probes": 12}, {"frames": "b"}, {"code": "2"}])
def test_it_is_done_again_only_for_what_it_depends_on(build, measured, change):
    build("first")
    build("second")
    build("third", **change)
    assert measured == ["first", "third"]


def test_it_is_rebuilt_if_damaged_and_collected_like_any_entry(tmp_path, build, measured):
    store = Store(tmp_path)
    build("first")
    [value] = store.entries.glob("shared.own-*/value")
    value.write_text("wrong")
    build("second")
    assert measured == ["first", "second"]
    assert len(list(store.unchecked("own"))) == 2  # `status` does not take it for the stage's result
    assert store.collect(0, keep_latest=False)[0] == 3
