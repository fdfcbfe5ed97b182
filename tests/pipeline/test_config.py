import pytest
import yaml
from hypothesis import given
from hypothesis import strategies as st

from edgeship.errors import UserError
from edgeship.pipeline import project_files
from edgeship.pipeline.compose import PACKAGED, Composer
from edgeship.pipeline.config import Config
from edgeship.pipeline.overrides import compose_without_code
from edgeship.stages.demo import with_demo
from edgeship.stages.order import every_stage, new_run
from support.system import ROOT


@pytest.fixture
def composer(tmp_path):
    return Composer(tmp_path)


@pytest.mark.parametrize(
    ("override", "words"),
    [
        ("frames.cuont=3", ["frames.cuont", "frames.count"]),
        ("+frames.cuont=3", ["frames.cuont"]),
        ("taget=am68a", ["taget", "'target'"]),
        ("frames.count=many", ["frames.count", "many"]),
        ("evaluate.gate=perhaps", ["evaluate.gate"]),
        ("target=tda5vm", ["tda5vm", "tda4vm"]),
        ("target.release=11_00", ["target.release", "chosen target"]),
        ("frames.count=1,2", ["frames.count", "-m"]),
        ("model=[1]", ["model"]),
        ("model.onnx", ["model.onnx", "key=value"]),
        ("model.shape=[1,3", ["model.shape"]),
        ("flow.time_limit_seconds=inf", ["flow.time_limit_seconds"]),
    ],
)
def test_a_wrong_setting_is_named(composer, override, words):
    with pytest.raises(UserError) as error:
        composer.compose([override])
    assert all(word in str(error.value) for word in words), error.value


def test_names_in_a_mapping_need_no_plus(composer):
    config = composer.compose(["evaluate.kinds={a:mask}", "evaluate.kinds.b=values", "model.shape.left=[1,3]"])
    assert (config.evaluate.kinds, config.model.shape) == ({"a": "mask", "b": "values"}, {"left": [1, 3]})


def test_one_composition_leaves_no_trace_in_the_next(composer, tmp_path):
    points = composer.grid(["model.path=a.onnx,b.onnx", "preprocess=unit,inception", "frames.count=1,2"])
    assert points[-1] == ["model.path=b.onnx", "preprocess=inception", "frames.count=2"]
    assert [composer.compose(point) for point in points] == [Composer(tmp_path).compose(point) for point in points]


def test_every_packaged_choice_composes(composer):
    for path in PACKAGED.glob("*/*.yaml"):
        assert isinstance(composer.compose([f"{path.parent.name}={path.stem}"]), Config)


@given(name=st.text("aé1 ()[]{},:='\"$\\#*", min_size=1, max_size=8))
def test_any_file_name_can_be_typed_as_it_is(composer, tmp_path, monkeypatch, name):
    monkeypatch.chdir(tmp_path)
    (tmp_path / name).touch()
    assert composer.compose([f"model.path={name}"]).model.path == str(tmp_path / name)
    assert composer.compose(composer.grid([f"model.path={name}"])[0]).model.path == str(tmp_path / name)


def test_a_projects_files_come_first_and_may_be_saved_on_windows(tmp_path):
    (tmp_path / "conf/preprocess").mkdir(parents=True)
    (tmp_path / "conf/preprocess/imagenet.yaml").write_bytes(b"\xef\xbb\xbfchannels: bgr\r\nmean: [1, 2, 3]\r\n")
    (tmp_path / "conf/preprocess/typo.yaml").write_text("chanels: bgr")
    (tmp_path / "conf/preprocess/wide.yaml").write_text("channels: bgr", "utf-16")
    (tmp_path / "conf/preprocess/tabs.yaml").write_text("mean:\n\t- 1")
    composer = Composer(tmp_path)
    preprocess = composer.compose(["preprocess=imagenet"]).preprocess
    assert (preprocess.channels, preprocess.mean, preprocess.std) == ("bgr", [1, 2, 3], None)
    for choice, words in {"typo": "chanels", "wide": "UTF-8", "tabs": "tabs.yaml"}.items():
        with pytest.raises(UserError, match=words):
            composer.compose([f"preprocess={choice}"])


def test_another_programs_conf_is_left_out_and_a_doubtful_one_is_refused(composer, tmp_path):
    packaged = composer.compose([])
    (tmp_path / "conf/model").mkdir(parents=True)
    (tmp_path / "conf/model/default.yaml").write_text("depth: 50")
    for theirs in ("epochs: 3", "defaults: [{model: default}, {optimiser: adam}]"):
        (tmp_path / "conf/config.yaml").write_text(theirs)
        assert Composer(tmp_path).compose([]) == packaged
    (tmp_path / "conf/config.yaml").write_text("model: {path: mine.onnx}")
    with pytest.raises(UserError, match="edgeship_schema"):
        Composer(tmp_path)


@pytest.mark.parametrize(
    "overrides",
    [
        ["evaluate.metric=my_metrics:score"],
        ["++evaluate={metric:'my_metrics:score'}"],
        ["+flow.stages.mine={function:'my_stages:weigh'}"],
        ["device.python=python3.8"],
        ["device=ssh", "device.ssh_options=['ProxyCommand=true']"],
        ["flow.scheduler='tcp://127.0.0.1:1'"],
        ["hydra.searchpath=[elsewhere]"],
        ["hydra/launcher=joblib"],
        ["flow=../elsewhere/flow"],
        ["+flow@_global_=dask"],
        ["out=${oc.env:HOME}"],
    ],
)
def test_a_deployment_cannot_be_sent_code(composer, overrides):
    with pytest.raises(UserError, match="not accepted from a deployment"):
        compose_without_code(overrides, composer.compose)


def test_a_deployment_may_choose_a_project_file_that_names_code(tmp_path):
    (tmp_path / "conf/evaluate").mkdir(parents=True)
    (tmp_path / "conf/evaluate/mine.yaml").write_text("metric: my_metrics:score")
    config = compose_without_code(["evaluate=mine", "frames.count=8", "out=a/b"], Composer(tmp_path).compose)
    assert (config.evaluate.metric, config.frames.count) == ("my_metrics:score", 8)


def test_the_demo_uses_the_imagenet_preset_and_never_touches_a_users_model(composer, monkeypatch):
    monkeypatch.setattr("edgeship.demo.resnet.download", lambda: "resnet18.onnx")
    assert with_demo(composer.compose([])).preprocess == composer.compose(["preprocess=imagenet"]).preprocess
    own = composer.compose(["model.path=mine.onnx"])
    assert new_run(own, []).config == own and own.frames.path is None


def test_the_committed_project_files_are_the_generated_ones():
    config = Composer(ROOT).compose([])
    assert (ROOT / "dvc.yaml").read_text() == project_files.dvc_yaml(every_stage(config), {})
    assert (ROOT / "prefect.yaml").read_text() == project_files.prefect_yaml(config.flow.work_pool)


def test_a_users_own_dvc_stage_survives_regeneration():
    mine = {"stages": {"train": {"cmd": "python train.py"}, "old": {"cmd": "edgeship stage old"}}}
    stages = yaml.safe_load(project_files.dvc_yaml(every_stage(Config()), mine))["stages"]
    assert stages["train"] == {"cmd": "python train.py"} and "old" not in stages
