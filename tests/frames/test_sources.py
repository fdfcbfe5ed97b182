import contextlib
import pickle
import shutil
import sys
import tracemalloc

import av
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from PIL import Image

from edgeship.errors import UserError
from edgeship.files import sha256
from edgeship.frames import listing
from edgeship.frames.files import FrameFiles
from edgeship.stages.frames import STAGE
from support.system import shell

TENSORS = np.random.default_rng(0).normal(size=(6, 3, 16, 16)).astype(np.float32)
STEREO = {"left": [1, 3, 16, 16], "right": [1, 3, 16, 16]}


def key(config):
    needs = STAGE.needs(config)
    return needs.params, {label: sha256(file) for label, file in needs.sources.items()}


def planes(file):
    return np.asarray(Image.open(file)).transpose(2, 0, 1)[None]


def test_names_and_nesting_change_no_tensor(run, photos):
    messy = photos(9, name=lambda index: f"día [{index % 2}]/deep/photo ({9 - index}).PNG")
    (messy / "loop").symlink_to(messy)
    assert run(messy, count=3).tensors == run(photos(9), count=3).tensors


def test_stray_files_change_no_key(configure, photos):
    folder = photos()
    clean = key(configure(folder))
    for name in ("Thumbs.db", ".DS_Store", "._0.png", "notes.txt", "__MACOSX/0.png", ".thumbnails/1.png"):
        (folder / name).parent.mkdir(exist_ok=True)
        (folder / name).write_bytes(b"\0")
    assert key(configure(folder)) == clean


def test_the_name_of_a_single_file_does_not_matter(run, configure, tmp_path):
    np.save(first := tmp_path / "a.npy", TENSORS)
    second = shutil.copy(first, tmp_path / "Other name.NPY")
    assert key(configure(first)) == key(configure(second))
    assert run(first).record == run(second).record


def test_keys_need_no_heavy_library(photos, tmp_path):
    code = "import sys, edgeship.stages.frames as s, edgeship.stages.evaluate; s.listing(sys.argv[1], '')\n"
    code += "print({'numpy', 'PIL', 'av'} & set(sys.modules))"
    assert shell(tmp_path, sys.executable, "-c", code, photos()).stdout.strip() == "set()"


@pytest.mark.parametrize(
    ("head", "form"),
    [
        ("", "sub/a b, {0}.png {1}\n"),
        ("\ufeff", "sub\\a b, {0}.png\t{1}\r\n\r\n"),
        ("path,label\n", '"sub/a b, {0}.png","{1}"\n'),
        ("# comment\n", "  ./sub/a b, {0}.png;{1}.0;; \r"),
        ("", "{2}/sub/a b, {0}.png   {1}\n"),
    ],
)
def test_lists_as_people_save_them(run, photos, head, form):
    folder = photos(name="sub/a b, {}.png".format)
    text = head + "".join(form.format(index, index * 7, folder) for index in range(4))
    (folder / "list.txt").write_bytes(text.encode())
    got = run(folder / "list.txt")
    assert got.tensors == run(folder).tensors
    assert got.heldout.labels == [7 * int(name[-5]) for name in got.heldout.names]


@pytest.mark.parametrize(
    ("text", "message"),
    [
        (b"0.png\ngone.png\n", "Line 2 .* 'gone.png'"),
        (b"0.png gone.png\n", "Line 1 .* 'gone.png'"),
        (b"0.png cat\n", "index of a class"),
        (b"0.png 1\n1.png\n", "Label all or none"),
        (b"0.png 1.png\n2.png 3.png\n", "has 1 input"),
        (b"\n\n", "holds no frames"),
        ("0.png\n".encode("utf-16"), "not UTF-8"),
        (b"x.png " * 1000, "4096 characters"),
    ],
)
def test_bad_lists(run, photos, text, message):
    (file := photos() / "list.txt").write_bytes(text)
    with pytest.raises(UserError, match=message):
        run(file)


@given(st.lists(st.sampled_from(["0.png", "a", "\0", "~", '"', " ", ",", "\n", "#", "7", "²", "/", "x" * 300, ".npz"])))
def test_any_list_gives_real_files_or_a_message(photos, words):
    (file := photos(1) / "list.txt").write_text("".join(words))
    with contextlib.suppress(UserError):
        assert all(
            path.is_file() for entry in listing.listing(str(file), "frames.path").entries for path in entry.files
        )


def test_a_quoted_name_may_start_with_a_quote(photos):
    (file := photos(1, name="'{}'.png".format) / "list.txt").write_text("\"'0'.png\" 3")
    assert listing.listing(str(file), "frames.path").entries == [FrameFiles("'0'.png", (file.parent / "'0'.png",), 3)]


def test_missing_and_empty_sources(run, tmp_path):
    np.save(tmp_path / ".none.npy", TENSORS[:0])
    cases = {
        None: "No calibration",
        tmp_path / "no": "not exist",
        tmp_path: "no frames",
        tmp_path / ".none.npy": "no fr",
    }
    for path, message in cases.items():
        with pytest.raises(UserError, match=message):
            run(path)


def test_too_many_files(run, photos, monkeypatch):
    monkeypatch.setattr("edgeship.frames.files.MAX_FILES", 3)
    with pytest.raises(UserError, match="over 3 files"):
        run(photos())


def test_tensors_as_people_save_them(run, tmp_path):
    np.save(tmp_path / "clean.npy", TENSORS)
    clean = run(tmp_path / "clean.npy")
    assert all(np.array_equal(clean.by_name[f"frame {index}"]["x"][0], TENSORS[index]) for index in range(6))
    for values in (TENSORS.astype(np.float64), TENSORS.astype(">f4"), np.asfortranarray(TENSORS), TENSORS[:, None]):
        np.save(tmp_path / "a.npy", values)
        np.savez_compressed(tmp_path / "a.npz", values)
        assert run(tmp_path / "a.npy").tensors == run(tmp_path / "a.npz").tensors == clean.tensors
    (tmp_path / "each").mkdir()
    for index, frame in enumerate(TENSORS):
        np.save(tmp_path / "each" / f"{index}.npy", frame[None] if index % 2 else frame)
    assert run(tmp_path / "each").tensors == clean.tensors


@pytest.mark.parametrize(
    ("values", "message"),
    [
        (TENSORS.transpose(0, 2, 3, 1), r"save them as \[frames, 3, 16, 16\]"),
        (np.where(TENSORS[4, 0, 0, 0] == TENSORS, np.nan, TENSORS), "frame 4 holds NaN"),
        (TENSORS.astype(np.float64) * 1e300, "infinite"),
        (np.array([{"x": 1}]), "pickled"),
        (np.array(["a"]), "holds <U1"),
        (np.repeat(TENSORS[:1], 9, 0), "9 frames .* all alike"),
        (TENSORS[:1], "one frame"),
    ],
)
def test_bad_tensors(run, tmp_path, values, message):
    np.save(tmp_path / "a.npy", values)
    np.savez(tmp_path / "a.npz", x=values)
    for name in ("a.npy", "a.npz"):
        with pytest.raises(UserError, match=message):
            run(tmp_path / name)


@pytest.mark.parametrize("suffix", ["npy", "npz"])
def test_damaged_tensor_files(run, tmp_path, suffix):
    (np.save if suffix == "npy" else np.savez)(file := tmp_path / f"a.{suffix}", TENSORS)
    for data in (file.read_bytes()[:-900], pickle.dumps(TENSORS), b""):
        file.write_bytes(data)
        with pytest.raises(UserError, match="damaged, pickled or not"):
            run(file)


def test_an_npz_feeds_inputs_by_name_with_labels(run, tmp_path):
    ids = np.arange(6)
    np.savez(tmp_path / "a.npz", step=ids, image=TENSORS, labels=ids + 10)
    got = run(tmp_path / "a.npz", {"image": [1, 3, 16, 16], "step": []})
    for feed, label in zip(got.heldout, got.heldout.labels, strict=True):
        assert feed["step"] == label - 10 and np.array_equal(feed["image"][0], TENSORS[label - 10])
    with pytest.raises(UserError, match="none for input 'left'"):
        run(tmp_path / "a.npz", STEREO)
    np.savez(tmp_path / "a.npz", left=TENSORS, right=TENSORS[:5])
    with pytest.raises(UserError, match="different numbers"):
        run(tmp_path / "a.npz", STEREO)


def test_two_picture_inputs_from_subfolders_or_a_list(run, photos):
    folder = photos(8, name=lambda index: f"{['left', 'right'][index % 2]}/{index // 2}.png")
    (folder / "list.txt").write_text("".join(f"left/{index}.png right/{index}.png\n" for index in range(4)))
    preprocess = {"channels": "rgb", "scale": 1, "inputs": {"right": {"scale": 2}}}
    listed = run(folder / "list.txt", STEREO, preprocess=preprocess)
    assert listed.tensors == run(folder, STEREO, preprocess=preprocess).tensors
    for name, feed in listed.by_name.items():
        assert np.array_equal(feed["left"], planes(folder / "left" / name))
        assert np.array_equal(feed["right"], 2.0 * planes(folder / "right" / name))
    with pytest.raises(UserError, match="which file is which"):
        run(photos(), STEREO)


def test_a_batch_is_filled_from_its_own_set(run, photos):
    folder = photos(10)
    got = run(folder, {"x": [4, 3, 16, 16]})
    for frames in (got.calibration, got.heldout):
        assert len(frames) == 2 and len(frames.samples) == 5
        expected = np.concatenate([planes(folder / name) for name in frames.samples + frames.samples[:3]])
        assert np.array_equal(np.concatenate([feed["x"] for feed in frames]), expected)


def test_whole_feeds_are_never_taken_apart(run, tmp_path):
    np.save(tmp_path / "a.npy", TENSORS)
    got = run(tmp_path / "a.npy", {"x": [3, 16, 16]})
    assert all(np.array_equal(got.by_name[f"frame {index}"]["x"], TENSORS[index]) for index in range(6))


def test_a_lossless_video_is_its_pictures(run, photos, tmp_path):
    folder = photos(6)
    with av.open(str(file := tmp_path / "clip.MKV"), "w", format="matroska") as container:
        stream = container.add_stream("ffv1", 10, width=16, height=16, pix_fmt="bgr0")
        for picture in sorted(folder.iterdir()):
            container.mux(stream.encode(av.VideoFrame.from_image(Image.open(picture))))
        container.mux(stream.encode())
    assert run(file).tensors == run(folder).tensors
    file.write_bytes(b"not a video" * 99)
    with pytest.raises(UserError, match=r"clip\.MKV is unreadable"):
        run(file)


def test_video_without_the_extra_names_it(run, tmp_path, monkeypatch):
    monkeypatch.setitem(sys.modules, "av", None)
    (tmp_path / "a.mp4").touch()
    with pytest.raises(UserError, match=r"optional 'video' packages.*pip install .?av"):
        run(tmp_path / "a.mp4")


def test_memory_stays_far_below_the_size_of_the_source(run, tmp_path):
    values = np.random.default_rng(0).random((200, 200, 256), np.float32)
    np.savez(tmp_path / "a.npz", values)
    tracemalloc.start()
    run(tmp_path / "a.npz", {"x": [1, 200, 256]}, count=2, max_heldout=2)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < values.nbytes / 4


@pytest.mark.parametrize(("suffix", "options"), [("mkv", {}), ("avi", {}), ("mp4", {"movflags": "faststart"})])
def test_a_video_that_is_cut_off_is_named(run, tmp_path, suffix, options):
    with av.open(str(file := tmp_path / f"clip.{suffix}"), "w", options=options) as container:
        stream, sound = container.add_stream("mpeg4", 10, width=32, height=32), container.add_stream("mp2", 32000)
        for pixels in np.random.default_rng(0).integers(256, size=(40, 32, 32, 3), dtype=np.uint8):
            container.mux(stream.encode(av.VideoFrame.from_ndarray(pixels)))
        silence = av.AudioFrame.from_ndarray(np.zeros((1, 6 * 32000), np.int16), layout="mono")  # 2 s longer
        silence.sample_rate = 32000
        container.mux([*stream.encode(), *sound.encode(silence), *sound.encode()])
    assert run(file).record["found"] == 40
    file.write_bytes(file.read_bytes()[: file.stat().st_size // 3])
    with pytest.raises(UserError, match=f"clip.{suffix} .* cut off"):
        run(file)
