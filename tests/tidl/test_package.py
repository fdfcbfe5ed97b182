"""A prepared bundle: the model-zoo package, the standalone importer's config, and finishing it elsewhere."""

import json
import shutil
import sys
from pathlib import Path

import numpy as np
import pytest
import yaml
from PIL import Image

from edgeship.files import sha256
from edgeship.targets.tidl.target import Tidl
from support import ti_tools, zoo
from support.project import contents
from support.system import shell

RECIPE = {
    "height": 8, "width": 12, "channels": "bgr", "layout": "nchw", "resize": "letterbox", "crop_fraction": 1.0,
    "pad_value": 114, "pad_at": "corner", "mean": [100.0, 110.0, 120.0], "scale": [0.01, 0.02, 0.03], "folded": False,
}  # fmt: skip
PIXELS = np.random.default_rng(0).integers(0, 256, (3, 8, 12, 3), np.uint8)
# Stands in for tidl_model_import.out: it insists on full paths to files that exist.
IMPORTER = """
for path in $(sed -n 's/^\\(inputNetFile\\|inData\\|perfSimConfig\\) = "\\(.*\\)"/\\2/p' "$1") ; do
    case $path in /*) test -e "$path" || exit 1 ;; *) exit 1 ;; esac
done
cd "$(dirname "$1")/.."
for path in $(cut -d' ' -f1 handover/frames.txt); do
    case $path in /*.bmp) test -e "$path" || exit 1 ;; *) exit 1 ;; esac
done
echo net > tidlrt/tidl_net.bin; echo io > tidlrt/tidl_io_1.bin
"""


def prepare(folder, source):
    frames = ((PIXELS[..., ::-1] - RECIPE["mean"]) * RECIPE["scale"]).transpose(0, 3, 1, 2)[:, None]
    work = ti_tools.job(folder, source, Tidl("tda4vm"), frames=[frames.astype(np.float32)], recipe=RECIPE)
    assert "`python3 handover/compile.py --tools DIR`" in ti_tools.sealed(Tidl("tda4vm"), work).remaining
    return work.bundle


@pytest.fixture(scope="module")
def original(tmp_path_factory):
    folder = tmp_path_factory.mktemp("prepared")
    return prepare(folder, ti_tools.chain(folder))


@pytest.fixture
def bundle(original, tmp_path):
    return Path(shutil.copytree(original, tmp_path / "moved (é) $(x)"))


def config_of(bundle):
    lines = (bundle / "handover/import.cfg").read_text().splitlines()
    return dict(line.split(" = ") for line in lines if not line.startswith("#"))


def finish(bundle, *flags, ok=True, **act):
    tools = ti_tools.stand_in(bundle.parent, "AM68PA", **act)
    output = shell(bundle, tools["python"], "handover/compile.py", "--tools", tools["tools"], *flags, ok=ok)
    assert "Traceback" not in output.stdout
    return output.stdout, json.loads((bundle / "manifest.json").read_text())


def test_the_same_bytes_in_any_folder(original, tmp_path):
    assert contents(prepare(tmp_path, original.parent / "source.onnx")) == contents(original)


def test_the_package_tells_tis_apps_the_preprocessing(original):
    parameters = yaml.safe_load((original / "param.yaml").read_text())
    assert parameters["preprocess"] == {
        "resize": [8, 12], "crop": [8, 12], "data_layout": "NCHW", "reverse_channels": True,
        "resize_with_pad": [True, "corner"], "pad_color": [114] * 3,
    }  # fmt: skip
    session = parameters["session"]
    assert (original / session["model_path"]).is_file() and session["artifacts_folder"] == "artifacts"
    assert (session["input_mean"], session["input_scale"]) == (RECIPE["mean"], RECIPE["scale"])
    assert session["input_details"] == [{"name": "r0", "shape": [1, 3, 8, 12], "type": "tensor(float)"}]
    assert "categories" in yaml.safe_load((original / "dataset.yaml").read_text())


def test_the_importers_list_names_the_very_pictures_that_were_calibrated_on(original):
    config = config_of(original)
    assert [config[key] for key in ("inNumChannels", "inHeight", "inWidth", "inDataFormat")] == ["3", "8", "12", "0"]
    assert (config["inMean"], config["numFrames"], config["quantizationStyle"]) == ("100.0 110.0 120.0", "3", "2")
    listed = (original / config["inData"].strip('"')).read_text().splitlines()
    assert np.array_equal([Image.open(original / line.split()[0]) for line in listed], PIXELS)


def test_an_nhwc_input_is_described_by_position_and_fed_raw(tmp_path):
    recipe = RECIPE | {"layout": "nhwc", "height": 20, "width": 30}
    work = ti_tools.job(tmp_path, zoo.model("pnet"), Tidl("tda4vm"), shape=[1, 20, 30, 3], recipe=recipe)
    Tidl("tda4vm").build(work)
    config = config_of(work.bundle)
    assert [config[key] for key in ("inNumChannels", "inHeight", "inWidth", "inFileFormat")] == ["20", "30", "3", "1"]
    raw = np.fromfile(work.bundle / config["inData"].strip('"'), np.float32)
    assert np.array_equal(raw, np.load(tmp_path / "calibration/0.npy").ravel())
    assert float(config["inQuantFactor"]) == pytest.approx(127 / np.abs(raw).max())


def test_the_scripts_import_nothing_but_numpy_and_the_runtime(original):
    probe = (
        "import json, sys, compile; "
        "print(json.dumps({name: getattr(module, '__file__', None) for name, module in sys.modules.items()}))"
    )
    files = json.loads(shell(original / "handover", sys.executable, "-B", "-c", probe).stdout)
    packages = {name.partition(".")[0] for name in files if not name.startswith("_")} - sys.stdlib_module_names
    assert packages <= {"compile", "edgeship", "numpy", "sitecustomize"}
    ours = {Path(file) for name, file in files.items() if name.partition(".")[0] == "edgeship"}
    assert ours == set(original.resolve().glob("handover/edgeship/**/*.py"))


def test_one_command_finishes_it_on_another_machine(bundle):
    _, manifest = finish(bundle)
    assert (manifest["status"], manifest["remaining"], manifest["runtime"]["subgraphs"]) == ("compiled", None, 1)
    assert {"artifacts/subgraph_0_tidl_net.bin", "reference/output_0.npy"} <= set(manifest["files"])
    assert all(sha256(bundle / name) == digest and "handover" not in name for name, digest in manifest["files"].items())
    assert "compiled already" in finish(bundle)[0]


@pytest.mark.parametrize(
    ("act", "message"), [({"zeros": True}, "from the same model on the CPU"), ({"says": "DIM Error"}, "axis of size")]
)
def test_it_stays_prepared_if_finishing_fails(bundle, act, message):
    output, manifest = finish(bundle, ok=False, **act)
    assert message in output and "tidl.log" in output
    assert manifest["status"] == "prepared" and not (bundle / "artifacts").exists()


def test_a_bundle_damaged_on_its_way_is_not_compiled(bundle):
    (bundle / "handover/calibration.bin").write_bytes(b"")
    assert "Copy the bundle again" in finish(bundle, ok=False)[0]


@pytest.mark.parametrize(
    ("importer", "message"),
    [(IMPORTER, None), (f"{IMPORTER}echo Results are all random", "random"), ("echo Subgraph Compiled", "wrote no")],
    ids=["succeeds", "lies", "writes nothing"],
)
def test_the_standalone_importer_gets_full_paths_and_is_judged(bundle, importer, message):
    ti_tools.script(Path(ti_tools.stand_in(bundle.parent, "AM68PA")["tools"], "tidl_model_import.out"), importer)
    output, _ = finish(bundle, "--standalone", ok=message is None)
    assert (message or "Imported") in output
    assert (bundle / "tidlrt/tidl_net.bin").exists() == (message is None)
