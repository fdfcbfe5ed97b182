import json
import os
import shutil

import pytest
from hypothesis import given
from hypothesis import strategies as st

from edgeship.errors import UserError
from edgeship.files import sha256
from edgeship.pipeline import hashes
from edgeship.pipeline.folder import SPARE, write_results
from edgeship.pipeline.store import Store
from support.project import contents

RECIPE = {"stage": "one", "params": {"b": 1, "a": 2}}
DAMAGE = {
    "edited": lambda entry: (entry / "sub/file").write_text("tex?"),
    "missing": lambda entry: (entry / "sub/file").unlink(),
    "extra": lambda entry: (entry / "more").touch(),
    "no record": lambda entry: (entry / "entry.json").unlink(),
    "cut record": lambda entry: (entry / "entry.json").write_text("{"),
    "other record": lambda entry: (entry / "entry.json").write_text("[]"),
}


def write(out):
    (out / "sub").mkdir()
    (out / "sub/file").write_text("text")


@pytest.mark.parametrize("damage", DAMAGE)
def test_a_damaged_entry_is_rebuilt(tmp_path, damage):
    entry, _ = Store(tmp_path).ensure(RECIPE, write)
    whole = contents(entry.folder)
    assert Store(tmp_path).ensure(RECIPE, write) == (entry, True)
    DAMAGE[damage](entry.folder)
    assert Store(tmp_path).ensure(RECIPE, write) == (entry, False)
    assert contents(entry.folder) == whole


def test_a_failed_body_leaves_nothing(tmp_path):
    store = Store(tmp_path)
    with pytest.raises(ZeroDivisionError):
        store.ensure(RECIPE, lambda out: write(out) or 1 / 0)
    assert not [path for path in store.entries.rglob("one-*") if path.is_dir()]


def test_a_pulled_entry_is_adopted_only_if_intact(tmp_path):
    entry, _ = Store(tmp_path / "a").ensure(RECIPE, write)
    for name in "bc":
        shutil.copytree(entry.folder, tmp_path / name / "data/out/one")
    DAMAGE["edited"](tmp_path / "c/data/out/one")
    assert Store(tmp_path / "b").find_or_adopt(RECIPE).files == entry.files
    assert Store(tmp_path / "c").find_or_adopt(RECIPE) is None


def test_gc_spares_a_store_in_use_and_the_users_files(tmp_path):
    store = Store(tmp_path)
    store.ensure(RECIPE, write)
    (store.entries / "my-photos").mkdir()
    with store.in_use(), pytest.raises(UserError, match="using the store"):
        store.collect(0, keep_latest=False)
    assert store.collect(0, keep_latest=False)[0] == 1
    assert [path.name for path in store.entries.glob("[!.]*")] == ["my-photos"]


NAMES = st.sampled_from(["a", "b", "bundle/a", "bundle/deep/b"])


@given(mine=st.sets(NAMES), runs=st.lists(st.dictionaries(NAMES, st.binary(max_size=2)), max_size=4))
def test_results_replace_earlier_results_and_never_a_users_file(tmp_path_factory, mine, runs):
    out = tmp_path_factory.mktemp("out")
    for name in mine:
        (out / name).parent.mkdir(parents=True, exist_ok=True)
        (out / name).write_bytes(b"mine")
    for files in runs:
        if mine & files.keys():
            with pytest.raises(UserError, match="did not write"):
                write_results(out, {"status": "compiled"}, files)
            continue
        write_results(out, {"status": "compiled"}, files)
        found = contents(out)
        del found[SPARE.name]
        assert json.loads(found.pop("summary.json"))["status"] == "compiled"
        assert found == files | dict.fromkeys(mine, b"mine")
    assert all((out / name).read_bytes() == b"mine" for name in mine)


def test_an_edited_result_is_kept_and_a_deleted_summary_blocks_nothing(tmp_path):
    write_results(tmp_path, {}, {"bundle/a": b"1", "report.html": b"1"})
    (tmp_path / "bundle/a").write_bytes(b"my work")
    (tmp_path / "summary.json").unlink()
    write_results(tmp_path, {}, {"report.html": b"2"})
    assert list(contents(tmp_path / "edited").values()) == [b"my work"] and not (tmp_path / "bundle").exists()


def test_a_users_file_is_not_claimed_for_having_the_same_bytes(tmp_path):
    (tmp_path / "float.onnx").write_bytes(b"same")
    with pytest.raises(UserError, match="did not write"):
        write_results(tmp_path, {}, {"float.onnx": b"same"})


def test_a_large_file_is_read_again_only_once_it_is_touched(tmp_path, monkeypatch):
    read, path = [], tmp_path / "large"
    monkeypatch.setattr(hashes, "sha256", lambda path: read.append(path) or sha256(path))
    monkeypatch.setattr(hashes, "is_settled", lambda status: True)
    path.write_bytes(bytes(hashes.LARGE))
    assert {hashes.remembered_hash(tmp_path / "memory", path) for _ in range(3)} == {sha256(path)} and len(read) == 1
    before = path.stat()
    while path.stat().st_ctime_ns == before.st_ctime_ns:
        path.write_bytes(b"?" * hashes.LARGE)
        os.utime(path, ns=(before.st_atime_ns, before.st_mtime_ns))
    assert hashes.remembered_hash(tmp_path / "memory", path) == sha256(path)
