"""A stand-in for TI's ONNX Runtime, which is closed and cannot be installed from a registry.

With this folder on PYTHONPATH, stock ONNX Runtime gains TI's two providers. They hold the caller to the call sequence
that TI documents, number the nodes as TI's provider does, and write the files that TI describes, but compute on the
CPU. It says nothing of what TI's compiler accepts, or of its accuracy. The JSON in TI_STAND_IN makes it misbehave.
"""

import hashlib
import json
import os
import signal
import subprocess
import tempfile
import time
from pathlib import Path

import onnxruntime
import ti_detection
from ti_steps import as_tidl_computes

ACT = json.loads(os.environ.get("TI_STAND_IN", "{}"))
COMPILE, EXECUTE, CPU = "TIDLCompilationProvider", "TIDLExecutionProvider", "CPUExecutionProvider"
StockSession = onnxruntime.InferenceSession


def say(text):
    """Native code writes to the descriptor, past Python's streams."""
    os.write(1, f"{text}\n".encode())


def misbehave(how):
    if how == "crash":
        os.kill(os.getpid(), signal.SIGSEGV)
    if how == "hang":
        helper = subprocess.Popen(["sleep", "600"])
        say(f"helper process {helper.pid}")
        time.sleep(600)
    if how == "raise":
        raise RuntimeError("TIDL gave up")


def as_the_provider_sees(model, level):
    """A provider is shown the graph after the first level of optimisations, sorted depth first from its last nodes."""
    import onnx

    levels, source = onnxruntime.GraphOptimizationLevel, onnx.load(model)
    settings = onnxruntime.SessionOptions()
    settings.graph_optimization_level = level if level == levels.ORT_DISABLE_ALL else levels.ORT_ENABLE_BASIC
    # The runtime saves its own order only for a graph that it has changed, so it is given a Constant to remove.
    spare = onnx.helper.make_node("Constant", [], ["stand-in"], value_float=0.0)
    source.graph.node.extend([spare, onnx.helper.make_node("Neg", ["stand-in"], ["stand-in/out"], "stand-in")])
    source.graph.output.append(onnx.helper.make_tensor_value_info("stand-in/out", onnx.TensorProto.FLOAT, []))
    with tempfile.TemporaryDirectory() as folder:
        settings.optimized_model_filepath = f"{folder}/seen.onnx"
        StockSession(source.SerializeToString(), settings, providers=[CPU])
        return [node for node in onnx.load(f"{folder}/seen.onnx").graph.node if node.name != "stand-in"]


class Session:
    def __init__(self, model, settings=None, providers=(CPU,), provider_options=({},)):
        self.cpu = StockSession(model, settings, providers=[CPU])
        self.provider, self.options = providers[0], provider_options[0]
        self.runs = self.subgraphs = 0
        if self.provider == CPU:
            return
        assert list(providers[1:]) == [CPU] and len(provider_options) == 2
        self.nodes = as_the_provider_sees(model, settings.graph_optimization_level)
        assert os.environ["TIDL_RT_ONNX_VARDIM"] == "1"
        assert all(type(value) in (int, float, str) for value in self.options.values())
        self.folder = Path(self.options["artifacts_folder"])
        self.stamp = hashlib.sha256(
            Path(model).read_bytes() + repr([node.name for node in self.nodes]).encode()
        ).digest()
        if self.provider == COMPILE:
            self.partition()
        else:
            self.load(model, settings)

    def __getattr__(self, name):
        return getattr(self.cpu, name)

    def get_providers(self):
        return [CPU] if ACT.get("no_provider") else [self.provider, CPU]

    def partition(self):
        tools = self.options["tidl_tools_path"]
        assert tools in os.environ["LD_LIBRARY_PATH"].split(":") and Path(tools, "device_config.cfg").exists()
        assert self.folder.is_dir() and not any(self.folder.iterdir())
        say(f"|   TIDL Tools Version   |   {ACT.get('version', '11_02_04_00')}   |")
        nodes = self.nodes
        quantised = any(node.op_type == "QuantizeLinear" for node in nodes)
        assert quantised == self.options.get("advanced_options:prequantized_model", 0)
        denied = set(filter(None, self.options.get("deny_list:layer_name", "").split(",")))
        wide = {name for key, names in self.options.items() if "16bit_names" in key for name in names.split(",")}
        assert denied <= {node.name for node in nodes} and wide <= {name for node in nodes for name in node.output}
        groups, backbone = [[]], self.backbone()
        for index, node in enumerate(nodes):
            if node.name in denied or (node.op_type in ACT.get("refuses", ()) and node.name in backbone):
                groups.append([])
            else:
                groups[-1].append(index)
                misbehave(ACT.get("nodes", {}).get(node.name))
        groups = [group for group in groups if any("uantizeLinear" not in nodes[index].op_type for index in group)]
        limit = self.options.get("advanced_options:max_num_subgraph_nodes", 2048 if quantised else 864)
        groups = [group[start : start + limit] for group in groups for start in range(0, len(group), limit)]
        self.subgraphs = len(groups)
        numbers = [len(groups), *(number for group in groups for number in (len(group), *group))]
        (self.folder / "allowedNode.txt").write_text("".join(f"{number}\n" for number in numbers))
        (self.folder / "onnxrtMetaData.txt").write_text(f"numGraphNodes={len(nodes)}\n")
        (self.folder / "tempDir").mkdir()
        (self.folder / "tempDir" / "graphvizInfo.txt").write_text(f"{self.folder}\n")
        say(f"artifacts_folder = {self.folder}")

    def backbone(self):
        """The nodes that lead to a described head. Every other one is claimed, whatever its operator."""
        if "object_detection:meta_layers_names_list" not in self.options or ACT.get("ignores_head"):
            return {node.name for node in self.nodes}
        text = Path(self.options["object_detection:meta_layers_names_list"]).read_text()
        head = ti_detection.Head(self.options["object_detection:meta_arch_type"], text)
        assert head.outputs == [output.name for output in self.cpu.get_outputs()]
        assert set(head.maps) <= {node.output[0] for node in self.nodes}
        (self.folder / "head.json").write_text(json.dumps([head.kind, text]))  # TI's is inside the network
        needed = set(head.maps)
        for node in reversed(self.nodes):
            needed.update(node.input if needed.intersection(node.output) else ())
        return {node.name for node in self.nodes if needed.intersection(node.output)}

    def write_network(self):
        for index in range(self.subgraphs):
            for suffix in ("tidl_net.bin", "tidl_io_1.bin")[: ACT.get("files", 2)]:
                (self.folder / f"subgraph_{index}_{suffix}").write_bytes(b"" if ACT.get("empty") else self.stamp)
        say(ACT.get("says", ""))
        say("======== Subgraph Compiled Successfully ========")

    def load(self, model, settings):
        described = self.folder / "head.json"
        self.head = ti_detection.Head(*json.loads(described.read_text())) if described.exists() else None
        self.emulator = StockSession(as_tidl_computes(model, self.head and self.head.maps), settings, providers=[CPU])
        say(" 0.3s:  VX_ZONE_ERROR:Enabled")
        networks = list(self.folder.glob("*_tidl_net.bin"))
        assert all(path.read_bytes() == self.stamp for path in networks), "this is not the model that was compiled"
        self.subgraphs = 0 if ACT.get("falls_back") else len(networks)
        say(ACT.get("emulator_says", ""))

    def run(self, names, feed):
        self.runs += 1
        outputs = (self.emulator if self.provider == EXECUTE else self.cpu).run(names, feed)
        if self.provider == COMPILE:
            misbehave(ACT.get("frames", {}).get(str(self.runs)))
            if self.runs == self.options["advanced_options:calibration_frames"]:
                self.write_network()
        elif self.provider == EXECUTE:
            outputs = self.head.detect(dict(zip(self.head.maps, outputs))) if self.head else outputs
            outputs = [values * 0 if ACT.get("zeros") else values for values in outputs]
            if ACT.get("six_axes"):
                outputs = [values.reshape((1,) * (6 - values.ndim) + values.shape) for values in outputs]
        return outputs

    def get_TI_benchmark_data(self):
        phases = [f"{phase}_{edge}" for phase in ("copy_in", "proc", "copy_out") for edge in ("start", "end")]
        stamps = [f"ts:subgraph_{index}_{phase}" for index in range(self.subgraphs) for phase in phases]
        return dict.fromkeys(["ts:run_start", "ts:run_end", *stamps], 1)


if ACT.get("exit"):
    import atexit

    atexit.register(misbehave, ACT["exit"])
onnxruntime.InferenceSession = Session
onnxruntime.get_available_providers = lambda: [EXECUTE, COMPILE, CPU]
onnxruntime.__version__ = ACT.get("runtime", "1.15.0")
