import json
import re
from pathlib import Path

import pytest
import yaml
from hypothesis import given
from hypothesis import strategies as st

from edgeship.cli.hydra_flags import as_settings
from edgeship.errors import UserError
from edgeship.pipeline.compose import PACKAGED, Composer
from edgeship.pipeline.config import Config
from edgeship.pipeline.overrides import compose_without_code
from edgeship.stages.demo import with_demo
from edgeship.stages.order import new_run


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
        ("net.onnx", ["net.onnx", "key=value", "model.path="]),
        ("model=net.onnx", ["net.onnx", "model.path="]),
        ("frames=data/pictures", ["data/pictures", "frames.path="]),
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
    plain = composer.compose([])
    composer.compose(["out=${target.name}", "model.shape={a:[1]}", "device.env.A=b", "target.deny=[Relu]", "board=x"])
    with pytest.raises(UserError):
        composer.compose(["frames.count=2", "evaluate.gate=perhaps"])
    assert composer.compose([]) == plain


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
        ["target=litert", "target.delegate=libmine.so"],
        ["target=ethos_u65", "target.delegate=libmine.so"],
        ["target=ethos_u65", "+target.delegate_options.device_name=mine"],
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


def test_a_task_can_be_chosen_though_the_projects_config_does_not_list_the_group(composer, tmp_path):
    overrides = ["task=depth", "task=regression", "frames.count=8"]
    (tmp_path / "conf").mkdir()
    (tmp_path / "conf/config.yaml").write_text((PACKAGED / "config.yaml").read_text().replace("- task: auto", ""))
    assert Composer(tmp_path).compose(overrides) == composer.compose(overrides)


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


def test_interpolation_works_on_the_command_line(composer, tmp_path):
    def out(*overrides):
        return str(Path(composer.compose(list(overrides)).out).relative_to(tmp_path))

    assert out("out=runs/${target.name} (1)") == "runs/onnxruntime (1)"
    assert re.fullmatch(r"runs/\d{6}", out("out=runs/${now:%H%M%S}"))
    assert out("out=${hydra:job.name}/${hydra:runtime.choices.target}", "target=am68a") == "edgeship/am68a"
    assert out("+batch=7", "out=runs/${batch}") == "runs/7"
    assert out("hydra.run.dir=there") == "there" and out("hydra.run.dir=there", "out=here") == "here"
    named = out("out=${hydra:job.override_dirname}", "target=am68a", "frames.count=8")
    assert named == "frames.count=8,target=am68a"
    assert out("out=${hydra:runtime.output_dir}").startswith("outputs/")
    assert composer.grid(["out=${oc.select:absent,a}"]) == [["out=${oc.select:absent,a}"]]
    for wrong in ("out=${absent}", "out=${hydra:absent}", "+taget=am68a"):
        with pytest.raises(UserError, match=r"absent|taget"):
            composer.compose([wrong])


def test_another_folder_and_primary_file_can_be_chosen(composer, tmp_path):
    (tmp_path / "more/preprocess").mkdir(parents=True)
    (tmp_path / "more/preprocess/mine.yaml").write_text("channels: bgr")
    (tmp_path / "more/night.yaml").write_text("defaults: [config, _self_]\nframes: {count: 5}")
    (tmp_path / "more/bare.yaml").write_text("frames: {count: 5}")
    config = composer.compose([*as_settings(tmp_path / "more", "night.yaml"), "preprocess=mine"])
    assert (config.frames.count, config.preprocess.channels) == (5, "bgr")
    with pytest.raises(UserError, match="defaults"):
        composer.compose(as_settings(tmp_path / "more", "bare"))


def test_cfg_prints_the_job_or_hydra_or_one_part(composer):
    job = yaml.safe_load(composer.as_yaml(["out=${target.name}"], "job", None, resolve=False))
    assert "hydra" not in job and job["out"] == "${target.name}"
    assert composer.as_yaml(["out=${target.name}"], "job", "out", resolve=True) == "out: onnxruntime\n"
    assert list(yaml.safe_load(composer.as_yaml([], "hydra", None, resolve=False))) == ["hydra"]
    assert "tda4vm" in composer.choices()["target"]


def test_info_prints_hydras_tables_and_is_never_passed_off_as_json(project):
    assert "target/am68a" in project.sh("edgeship", "run", "target=am68a", "--info", "defaults")
    printed = project.sh("edgeship", "run", "--info", "--json", ok=False)
    assert "--cfg job --json" in json.JSONDecoder().raw_decode(printed)[0]["remedy"]
    assert not (project / "out").exists()


def test_params_yaml_lies_between_conf_and_the_command_line(tmp_path):
    (tmp_path / "params.yaml").write_bytes(
        b"\xef\xbb\xbfoverrides: [frames.count=3, frames.max_heldout=9]\r\n"
        b"train: {epochs: 3}\r\n"
        b"frames: {count: 4, path: null}\r\n"
        b"model: {path: 'my (2).onnx', shape: {'in:0': [1, 3]}}\r\n"
        b"preprocess: {use: unit, channels: bgr}\r\n"
        b"device: {use: ssh, hosts: [cam1]}\r\n"
    )
    composer = Composer(tmp_path)
    config = composer.compose([])
    assert (config.frames.count, config.frames.max_heldout, config.preprocess.channels) == (4, 9, "bgr")
    assert (config.model.path, config.model.shape) == (str(tmp_path / "my (2).onnx"), {"in:0": [1, 3]})
    later = composer.compose(["frames.count=5", "device=local", "preprocess=unit"])
    assert (later.frames.count, later.device.hosts, later.preprocess.channels) == (5, [], "rgb")


def test_a_params_yaml_is_anothers_without_overrides_and_is_refused_if_ambiguous(composer, tmp_path):
    (tmp_path / "params.yaml").write_text("model: {depth: 50}")
    assert Composer(tmp_path).compose([]) == composer.compose([])
    (tmp_path / "params.yaml").write_text("overrides: []\nmodel: {path: a.onnx}\nmodel: {path: null}")
    with pytest.raises(UserError, match="duplicate key"):
        Composer(tmp_path)


def test_a_config_owes_nothing_to_those_composed_before_it(composer, tmp_path):
    def compose_each(order, composer):
        return {tuple(overrides): composer.compose(overrides) for overrides in order}

    order = [
        [],
        ["model.shape=[1,3,8,8]", "preprocess.mean=[1,2,3]", "frames.count=${flow.workers}", "hydra.run.dir=there"],
        ["model.shape={x:[1,3]}", "out=here"],
        ["model.shape=[1,4]", "model.outputs=[y]", "frames.count=3"],
        ["target=am68a", "target.deny=[a]"],
        ["target=am68a"],
        ["hydra.run.dir=there"],
    ]
    forwards = compose_each(order, composer)
    with pytest.raises(UserError):
        composer.compose(["model.path=a.onnx", "frames.count=many"])
    assert forwards == compose_each(order, composer) == compose_each(order[::-1], Composer(tmp_path))
