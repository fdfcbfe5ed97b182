"""What TI's tools print, and what each message means. TI's own misspellings are kept."""

import re
from dataclasses import dataclass
from functools import cached_property

FATAL, WARNING = "fatal", "warning"
CRASH = "TI's tools crashed"
HANG = "The run did not end by itself"
RANDOM_WEIGHTS = "A layer's weights were replaced by random numbers"
NO_RANGE = "Layers have no range, so TI's compiler calibrates the model itself"
EMPTY_AXIS = "A tensor has an axis of size 0 or -1"
RUN_EDGESHIP = "`edgeship run` writes a model with every shape recorded, and an importer config that fits it."
CHECK = "`edgeship check` names each node and the rule that it breaks, and rewrites what it can."
MATCH_RELEASE = "Use TI's tools, its ONNX Runtime and the board's SDK from one release, and for one SoC."


@dataclass(frozen=True)
class Message:
    """One kind of line in a log: how to recognise it, and what it means."""

    severity: str
    patterns: tuple[str, ...]  # a group, if one matches, names the subject
    cause: str
    remedy: str

    @cached_property
    def regex(self) -> re.Pattern[str]:
        return re.compile("|".join(self.patterns), re.IGNORECASE)


def fatal(*patterns: str, cause: str, remedy: str) -> Message:
    return Message(FATAL, patterns, cause, remedy)


def warning(*patterns: str, cause: str, remedy: str) -> Message:
    return Message(WARNING, patterns, cause, remedy)


# A line counts for the first entry that it matches.
MESSAGES = (
    fatal(
        r"Layer (\S{1,200})'s coeff cannot be found",
        "Random coeff will be generated",
        "Results are all random",
        cause=RANDOM_WEIGHTS,
        remedy="The layer's input has another channel count than its weights. Check the input's size and layout.",
    ),
    fatal(
        "Couldn't open tidlStatsTool file",
        cause="Nothing was calibrated: TI's emulator was not found",
        remedy="Give tidlStatsTool as the full path of PC_dsp_test_dl_algo.out.",
    ),
    fatal(
        r"Couldn't open inData file: ?(\S{1,300})?",
        "Skipping Range Collection for Quantization",
        cause="Nothing was calibrated: the calibration frames were not found",
        remedy="Give inData as the full path of a list of real frames.",
    ),
    fatal(
        "allowedNode.txt for reading",
        "Entire model will run on ARM",
        "fell back to the CPU",
        cause="The model ran on the CPU, not on the accelerator",
        remedy="Compile first, and point artifacts_folder at the complete result.",
    ),
    fatal(
        r"ERROR ?: Could not open ?(\S{1,300})?",
        "Unable to open network file",
        cause="A needed file could not be opened",
        remedy="Check that it exists, and write its path in full.",
    ),
    fatal(
        "Failed to run Calibration",
        cause="TI's emulator failed during calibration",
        remedy="Check that the machine has AVX and free space in /dev/shm, and that the frames fit the input.",
    ),
    fatal(
        "not suffcient in size to fill the input tensor",
        cause="The raw frames ran out and were padded with zeros",
        remedy="Make numFrames, the input's size and rawDataInElementType agree with the file.",
    ),
    fatal(
        "Network compiler returned with error",
        "not expected to work on target/EVM",
        "TIDL_E_DATAFLOW_INFO_NULL",
        cause="No memory plan was made, so the result cannot run on a board",
        remedy="Mend the faults before this one, and check the paths of perfSimTool and perfSimConfig.",
    ),
    fatal(
        r"dimensions has to be greater then zero\. For tensor ([^\s,]{1,200}, id \d+ - Dim \d is -?\d+)",
        "dimensions has to be greater then zero",
        r"\bDIM Error",
        cause=EMPTY_AXIS,
        remedy=f"TI's Dim 3, 4 and 5 are channel, height and width. {RUN_EDGESHIP}",
    ),
    fatal(
        r"operator (\w{1,60}) is not suported now",
        "is not suported now",
        r"\bBy passing",
        cause="The importer left an operator out of the network",
        remedy=CHECK,
    ),
    fatal(
        "not supported as individual node",
        cause="An operator that TIDL takes only inside a pattern did not fuse",
        remedy="`edgeship run` spells GELU and layer normalisation as TIDL expects them.",
    ),
    fatal(
        r"Subgraph Compiled with \d+ Warnings? and (0*[1-9]\d* Errors?)",
        "Unable to create TIDL subgraph",
        "TIDL Compute Import Failed",
        "System command failed with return code",
        cause="The import of a subgraph failed",
        remedy=f"The lines before it name the layer. {CHECK}",
    ),
    fatal(
        "Could not find all the inputs of tidl_",
        "Reading prototext file failed",
        "head dimension is not correct",
        r"meta_layers_names_list : .{0,300} does not exist",
        cause="The description of the detection head does not fit the model",
        remedy="Check the prototxt's path, names and classes. With target.head=true, `edgeship run` writes it.",
    ),
    fatal(
        "Model with all ranges not supplied",
        cause="A quantised model lacks the range of a layer",
        remedy="Quantise each layer that the log names too, or give the float model.",
    ),
    fatal(
        "Batch processing is not supported with large feature map",
        cause="The batch is too large for tensors of this size",
        remedy="Use a batch of 1.",
    ),
    fatal(
        "does not match size of sTIDL_IOBufDesc_t",
        r"Network version.{0,200}Expected version",
        cause="The artifacts are of another release than the firmware",
        remedy=MATCH_RELEASE,
    ),
    fatal(
        r"Verifying TIDL graph ?\.\.\. ?Failed",
        "Verify OpenVX graph failed",
        "TIVX_CMD_NODE_CREATE failed",
        cause="The network did not load, so any outputs are rubbish",
        remedy=MATCH_RELEASE,
    ),
    fatal(
        r"VX_ZONE_ERROR: ?\[([^\]]{0,100})",
        cause="TI's OpenVX runtime reported an error",
        remedy=f"The first such line has the cause. {MATCH_RELEASE}",
    ),
    fatal(
        "is not in available provider names",
        "Unknown Provider Type",
        r"Falling back to \['CPUExecutionProvider'\]",
        cause="TI's provider did not start, so the CPU did the work",
        remedy="Use the interpreter that has TI's onnxruntime_tidl wheel, with no stock onnxruntime beside it.",
    ),
    fatal(r"Offloaded Nodes - 0\b", cause="No node is on the accelerator", remedy=CHECK),
    fatal(
        r"(?:(?<!\S)(\S{1,300}): )?cannot open shared object file",
        cause="One of TI's libraries was not found",
        remedy="Pass the tidl_tools_path option, and put that folder in LD_LIBRARY_PATH before Python starts.",
    ),
    fatal(
        "X_rank == 4 was false",
        "X num_dims does not match W num_dims",
        cause="A node on Arm was handed a tensor of the wrong rank, as TIDL pads its outputs to six axes",
        remedy="Set TIDL_RT_ONNX_VARDIM=1, or better, rewrite the refused nodes so that none is left on Arm.",
    ),
    fatal(
        "Unsupported model IR version",
        cause="The model's IR version is too new for TI's ONNX Runtime",
        remedy="Save it as IR 8 with opset 18 or lower, as `edgeship run` does.",
    ),
    fatal(
        r"^Process Process-\d+:",
        cause="A worker process died; TI's example script then waits for ever",
        remedy="Mend the error under that line, and compile with a time limit.",
    ),
    fatal(
        "(Segmentation fault)",
        r"(free\(\): invalid pointer)",
        "(libprotobuf FATAL)",
        r"(double free or corruption)",
        r"\(core dumped\)",
        r"^edgeship: ended by (.{1,40})",
        cause=CRASH,
        remedy="With target.tools set, `edgeship run` searches for the node that causes it.",
    ),
    fatal(
        r"^edgeship: stopped at (the time limit.{0,40})",
        r"^(KeyboardInterrupt)\b",
        cause=HANG,
        remedy="If an error comes before it, mend that. If the model is only large, allow more time.",
    ),
    fatal(
        r"^(?:\w{1,60}\.){0,8}(\w{0,60}(?:Error|Exception|Fail|Invalid\w{1,20}|NotImplemented): .{0,200})",
        cause="Python raised an error",
        remedy="The traceback above that line shows where.",
    ),
    fatal(
        "target execution is not supported for 32 bit",
        cause="This is a float build, which runs only on a PC",
        remedy="Compile with tensor_bits 8 or 16 for a board.",
    ),
    warning(
        "Cannot read dims for variable input",
        cause="The model records no shapes, so broadcasting was guessed",
        remedy=f"Run ONNX shape inference first. {RUN_EDGESHIP}",
    ),
    warning(
        "Unknown input dimension, not supported by TIDL",
        cause="Nodes are on Arm because their shapes are unknown",
        remedy=RUN_EDGESHIP,
    ),
    warning(
        r"Unsupported \((?:TIDL check|import)\)(?: TIDL layer type --- (\w{1,60}))?",
        cause="Nodes were refused and run on Arm",
        remedy=CHECK,
    ),
    warning(
        r"^(Kernel \d+x\d+ Stride \d+x\d+) dilation",
        "has undergone limited validation",
        cause="Convolutions with a kernel and stride that TI has not verified run on Arm",
        remedy="An even kernel can be padded to the next odd one, exactly; `edgeship run` does so.",
    ),
    warning(
        r"TIDL ALLOWLISTING LAYER CHECK.{0,20}TIDL_Deconv2DLayer",
        cause="ConvTranspose nodes run on Arm, as TIDL takes only stride 2 with a few kernels",
        remedy="A Conv followed by DepthToSpace computes the same; `edgeship run` rewrites them so.",
    ),
    warning(
        r"TIDL ALLOWLISTING LAYER CHECK(?:.{0,20}\[(\w{1,60})\])?",
        cause="Layers failed TIDL's checks and run on Arm",
        remedy=CHECK,
    ),
    warning(
        "Additional subgraphs will be delegated to ARM",
        cause="There are more subgraphs than TIDL takes, and the rest run on Arm",
        remedy=CHECK,
    ),
    warning(
        r"exceeds max_num_subgraph_nodes.{0,40}into (\d+ subgraphs)",
        cause="A subgraph was divided for its size, and TI's TIOVX apps load only one",
        remedy="From release 11_00 on, `edgeship run` raises that limit as far as TI's runtime allows.",
    ),
    warning(
        r"Range not supplied for layer - \w{1,60} - ([^\s,]{1,200})",
        cause=NO_RANGE,
        remedy="In a QDQ model, put a QuantizeLinear after each. In a float model this is as it should be.",
    ),
    warning("Subgraph does not have any compute node", cause="Nodes that only move data run on Arm", remedy=CHECK),
    warning(
        "running OD post processing in ARM mode",
        r"Number of OD backbone nodes = 0\b",
        cause="The description of the detection head is missing, or names tensors that the model lacks",
        remedy="Check the names in the prototxt against the model.",
    ),
)
