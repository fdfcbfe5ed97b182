"""Hydra multiruns, and the table that they end with."""

import csv
import json
import shlex

import pytest
import yaml
from hypothesis import given
from hypothesis import strategies as st

from edgeship.pipeline.outcome import blank_summary
from edgeship.report import markdown, ranking, sweep
from support.project import GRID, GRID_BODIES, contents, small_model

JOBLIB = pytest.param(["hydra/launcher=joblib", "hydra.launcher.n_jobs=2"], id="joblib")


@pytest.mark.parametrize("launcher", [pytest.param([], id="serial"), JOBLIB])
@pytest.mark.slow
def test_twelve_points_share_their_early_stages_and_the_best_deploys(project, launcher):
    small_model(project / "other.onnx", seed=1)
    output = project.run("-m", *GRID, *launcher)
    assert project.bodies() == GRID_BODIES
    assert not (project / "data/device/current").exists()
    table = project.summary()
    rows = list(csv.DictReader((project / "out/sweep.csv").read_text().splitlines()))
    assert [row["point"] for row in rows] == list(map(str, range(12)))
    assert all(float(row["latency_ms"]) > 0 for row in rows)
    for model, own in {"model": rows[:6], "other": rows[6:]}.items():
        assert table["best_by_model"][model] == max(own, key=lambda row: float(row["margin_db"]))["point"]
    number = table["best_by_model"]["other"]
    command = table["points"][int(number)]["command"]
    assert table["best"] is None and command in output
    best = contents(project / "out" / number / "bundle")
    shown = {name: (project / "out" / name).read_bytes() for name in ("sweep.csv", "report.html")}
    assert "out/last_sweep" in project.sh(*shlex.split(command))
    assert shown.items() <= contents(project / "out/last_sweep").items()
    assert project.summary("out/last_sweep") == table
    assert contents(project / "out/last_sweep" / number / "bundle") == best
    assert project.bodies() == {} and project.summary()["status"] == "deployed"
    assert contents(project / "out/bundle") == best


@pytest.mark.slow
def test_a_failed_point_is_shown_and_stops_no_other(project):
    output = project.run("frames.count=0,4,5", "-m", "model.path=absent.onnx,model.onnx", "quantize=minmax")
    assert "absent.onnx" in output and "frames.count is 0" in output
    assert sorted(point["status"] for point in project.summary()["points"]) == ["compiled"] * 2 + ["failed"] * 4
    project.run("frames.cuont=4", ok=False)
    assert not list(project.folder.glob("out/*/bundle"))
    assert len(list(project.folder.glob("out/last_sweep/*/bundle"))) == 2
    assert "frames.count" in project.run("-m", "model.path=absent.onnx,gone.onnx", "frames.cuont=4", ok=False)
    assert len(project.summary()["points"]) == 2
    project.run("-m", "target=absent,onnxruntime,am68a", "target.handover=qdq", "flow.until=import")
    absent, without_the_key, sound = (point["error"] for point in project.summary()["points"])
    assert "target/absent" in absent and "target.handover" in without_the_key and sound is None


def test_points_start_from_params_yaml_and_the_chosen_files(project):
    project.params("flow.until=shapes")
    (project / "more").mkdir()
    (project / "more/night.yaml").write_text("defaults: [config, _self_]\nframes: {max_heldout: 5}")
    settings = ["+n=3,4", "frames.count=${n}", "out=by_${hydra:job.name}"]
    project.sh("edgeship", "run", "-m", "--config-dir", "more", "--config-name", "night", *settings)
    frames = json.loads((project / "by_edgeship/1/resolved.json").read_text())["frames"]
    assert (frames["count"], frames["max_heldout"]) == (4, 5)
    assert "config_name=night" in project.summary("by_edgeship/1")["command"]


@pytest.mark.slow
@pytest.mark.parametrize("direction", [[], ["hydra.sweeper.direction=maximize"]])
def test_optuna_seeks_the_best_point_whatever_its_direction(project, direction):
    settings = [f"hydra.sweeper.{one}" for one in ("n_trials=6", "sampler.seed=0", "sampler.n_startup_trials=3")]
    search = ["hydra/sweeper=optuna", "hydra.sweep.dir=search", "quantize=fast", *direction, *settings]
    project.run("-m", *search, "frames.count=range(2,7)", "quantize.scheme=choice(per_channel,per_tensor,absent)")
    points, best = project.summary()["points"], int(project.summary()["best"])
    assert len(points) == 6 and project.bodies()["import"] == 1 and any(point["error"] for point in points)
    found = yaml.safe_load((project / "search/optimization_results.yaml").read_text())
    assert abs(found["best_value"]) == points[best]["score"]


def summary(sqnr, size, latency, *, passed=True, emulated=False, command="edgeship run"):
    return blank_summary(command, trial=True) | {
        "status": "compiled",
        "size_bytes": size * 1e6,
        "evaluation": {"passed": passed, "frames": 8, "metrics": {"sqnr_db": sqnr}},
        "devices": [{"ok": True, "latency_ms": {"median": latency}, "emulated": emulated}],
    }


@given(st.lists(st.tuples(*[st.integers(1, 4)] * 3), min_size=1, max_size=8), st.integers(1, 4))
def test_the_best_point_is_on_the_front_and_within_the_limits(figures, limit):
    table = ranking.compare({str(n): summary(*each) for n, each in enumerate(figures)}, None, max_size_mb=limit)
    for point, (sqnr, size, latency) in zip(table["points"], figures):
        better = [
            f for f in figures if f[0] >= sqnr and f[1] <= size and f[2] <= latency and f != (sqnr, size, latency)
        ]
        assert point["pareto"] == (not better)
    if allowed := [sqnr for sqnr, size, _ in figures if size <= limit]:
        best = table["points"][int(table["best"])]
        assert best["pareto"] and best["size_mb"] <= limit and best["metrics"]["sqnr_db"] == max(allowed)
    else:
        assert table["best"] is None


def test_no_missed_gate_emulated_time_or_unrun_float_build_wins():
    points = {"0": summary(30, 1, 1, passed=False), "1": summary(20, 1, 1, emulated=True), "2": summary(10, 1, 1)}
    points["3"] = summary(100, 1, 1) | {"status": "prepared", "evaluation": None}
    assert ranking.compare(points, None, max_latency_ms=5)["best"] == "2"
    assert [ranking.merit(point, None, max_latency_ms=5) > 0 for point in points.values()] == [
        False,
        False,
        True,
        False,
    ]


def test_two_files_of_one_name_are_not_ranked_against_each_other():
    points = {str(n): summary(10 * n, 1, 1) | {"model": "net", "hashes": {"model": sha}} for n, sha in enumerate("aab")}
    table = ranking.compare(points, None)
    assert table["best"] is None and table["best_by_model"] == {"net@a": "1", "net@b": "2"}
    assert [point["pareto"] for point in table["points"]] == [False, True, True]


def test_a_strict_sweep_fails_if_any_point_does():
    points = {"0": summary(30, 1, 1), "1": summary(1, 1, 1) | {"status": "failed", "error": "a|<b>\n# c"}}
    assert ranking.compare(points, None)["status"] == "swept"
    table = ranking.compare(points, None, strict=True)
    assert table["status"] == "failed" and "- 1: a\\|\\<b\\>\\\\n\\# c" in markdown.sweep_markdown(table)


def test_estimates_have_columns_limits_and_a_front_of_their_own():
    def estimated(sqnr, milliseconds, sram):
        estimate = {"cycles": 1000 * milliseconds, "latency_ms": milliseconds, "sram_kb": sram}
        return summary(sqnr, 1, 1) | {"devices": [], "estimate": estimate}

    points = dict(
        zip("0123", [estimated(30, 9, 400), estimated(20, 4, 400), estimated(10, 5, 99), estimated(9, 5, 400)])
    )
    table = ranking.compare(points, None, max_estimated_ms=5)
    assert [point["pareto"] for point in table["points"]] == [True, True, True, False] and table["best"] == "1"
    assert ranking.compare(points, None, max_estimated_sram_kb=100)["best"] == "2"
    assert ranking.compare(points, "estimated_cycles")["best"] == "1"
    assert ranking.compare(points, None, max_latency_ms=100)["best"] is None  # an estimate is no measurement
    assert "estimated_ms" in sweep.cells(table)[0] and b"estimated_sram_kb" in sweep.as_csv(table)
    assert b"estimated" not in sweep.as_csv(ranking.compare({"0": summary(1, 1, 1)}, None))


def test_settings_stay_text_in_a_spreadsheet():
    points = {"0": summary(-3, 1, 1, command="edgeship run +a=1"), "1": summary(1, 1, 1)}
    first = next(csv.DictReader(sweep.as_csv(ranking.compare(points, None)).decode().splitlines()))
    assert (first["settings"], first["sqnr_db"]) == ("'+a=1", "-3")


def test_points_are_ranked_by_labels_or_else_by_the_gates_margin():
    points = {"0": summary(30, 1, 1), "1": summary(20, 1, 1)}
    for point, margin in zip(points.values(), (1, 9)):
        point["evaluation"]["margin_db"] = margin
    assert ranking.compare(points, None)["best"] == "1" and ranking.merit(points["1"], None) == 9
    for point, found in zip(points.values(), (0.4, 0.3)):
        point["evaluation"]["metrics"]["map"] = found
    assert ranking.compare(points, None)["best"] == "0"
