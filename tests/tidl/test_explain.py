"""The logs here are written for these tests, from the fragments that TI's tools are known to print."""

import pytest
from hypothesis import given
from hypothesis import strategies as st

from edgeship.cli.explain import explain
from edgeship.errors import UserError
from edgeship.targets.tidl.portable import logs

BANNER = "===== Subgraph Compiled Successfully ====="
FATAL = {
    "Conv Layer stem's coeff cannot be found(or not match), Random coeff will be generated!": "random numbers: stem",
    "Results are all random!": "random numbers",
    "Couldn't open inData file: /job/list.txt , Skipping Range Collection for Quantization": "found: /job/list.txt",
    "Couldn't open tidlStatsTool file: algo.out": "emulator was not found",
    "[TIDL Import]  ERROR: Could not open /job/a.txt file for reading": "opened: /job/a.txt",
    "ERROR: Failed to run Calibration": "during calibration",
    "Input file is not suffcient in size to fill the input tensor": "padded with zeros",
    "*   Network compiler returned with error or didn't executed   *": "No memory plan",
    "TIDL_E_DATAFLOW_INFO_NULL": "No memory plan",
    "dimensions has to be greater then zero. For tensor pool:0, id 4 - Dim 4 is 0 --": "pool:0, id 4 - Dim 4 is 0",
    "DIM Error - For Tensor 20, Dim 1 is -1": "axis of size",
    "ONNX operator MatMul is not suported now..  By passing": "out of the network: MatMul",
    "Erf is not supported as individual node": "did not fuse",
    "Subgraph Compiled with 0 Warnings and 10 Errors": "failed: 10 Errors",
    "Unable to create TIDL subgraph": "import of a subgraph failed",
    "System command failed with return code : 256": "import of a subgraph failed",
    "Batch processing is not supported with large feature map": "batch is too large",
    "Verifying TIDL graph ... Failed.": "did not load",
    " 1.5s:  VX_ZONE_ERROR:[ownKernelInit:12] no": "reported an error: ownKernelInit:12",
    "File size (8) does not match size of sTIDL_IOBufDesc_t (9)": "another release",
    "Network version - 0x1, Expected version - 0x2": "another release",
    "ERROR: Could not open /a/allowedNode.txt for reading... Entire model will run on ARM": "ran on the CPU",
    "Specified provider 'TIDLCompilationProvider' is not in available provider names.": "did not start",
    "Falling back to ['CPUExecutionProvider'] and retrying.": "did not start",
    "Final number of subgraphs created are : 0, - Offloaded Nodes - 0, Total Nodes - 7": "No node",
    "Error - /import.so: cannot open shared object file: No such file": "not found: /import.so",
    "RuntimeException: Compute() X_rank == 4 was false.": "wrong rank",
    "Unsupported model IR version: 10, max supported IR version: 9": "IR version",
    "Process Process-3:": "worker process died",
    "Segmentation fault (core dumped)": "crashed: Segmentation fault",
    "free(): invalid pointer": "crashed",
    "KeyboardInterrupt": "did not end",
    "pkg.state.InvalidArgument: bad input": "Python raised an error: InvalidArgument: bad input",
    "WARNING: target execution is not supported for 32 bit": "float build",
}
WARNINGS = {
    "WARNING: Cannot read dims for variable input of Add/Mul operator": "no shapes",
    "Unknown input dimension, not supported by TIDL": "shapes are unknown",
    "Unsupported (TIDL check) TIDL layer type ---      Resize": "run on Arm: Resize",
    "Layer parameter combination has undergone limited validation": "not verified",
    "TIDL ALLOWLISTING LAYER CHECK -- [TIDL_Deconv2DLayer]  is not supported.": "ConvTranspose",
    "TIDL ALLOWLISTING LAYER CHECK -- [TIDL_PadLayer]  is not supported.": "TIDL_PadLayer",
    "Additional subgraphs will be delegated to ARM": "more subgraphs",
    "Number of nodes in subgraph exceeds max_num_subgraph_nodes(864). Dividing evenly into 2 subgraphs.": "its size",
    "Number of OD backbone nodes = 0": "detection head",
    "tidl_calibration_options:num_frames_calibration = 3": "Only 3 calibration frames",
    "Final number of subgraphs created are : 9, - Offloaded Nodes - 80, Total Nodes - 90": "9 subgraphs",
}
HARMLESS = [
    " 0.2s:  VX_ZONE_ERROR:Enabled",
    "WARNING : Network not identified as Object Detection network",
    "WARNING: Couldn't open graphVizTool file: viz.out",
    "SUGGESTION -- [TIDL_Deconv2DLayer]  Please change to Upsample/Resize if possible.",
    " Sum of Layer Cycles 0",
    "Subgraph Compiled with 2 Warnings and 0 Errors",
    "Final number of subgraphs created are : 1, - Offloaded Nodes - 20, Total Nodes - 20",
    "Number of OD backbone nodes = 80",
    "Supported TIDL layer type --- Conv -- /head/DepthError: x",
    "power_of_2_quantization = 6",
]


def explained(tmp_path, capsys, *lines):
    (tmp_path / "log").write_text("\n".join(lines))
    return explain(tmp_path / "log"), capsys.readouterr().out


@pytest.mark.parametrize("line", FATAL)
def test_a_fatal_line_overrules_the_banner(tmp_path, capsys, line):
    code, text = explained(tmp_path, capsys, "start", line, BANNER)
    assert code == 1 and "FAILED" in text and "banner" in text
    assert FATAL[line] in text and "[fatal, line 2]" in text and "Remedy: " in text


@pytest.mark.parametrize("line", WARNINGS)
def test_a_warning_is_shown_and_does_not_fail(tmp_path, capsys, line):
    code, text = explained(tmp_path, capsys, line, BANNER)
    assert code == 0 and WARNINGS[line] in text and "[warning" in text


def test_lines_that_only_sound_bad_are_no_finding():
    assert logs.read(HARMLESS).findings == []


def test_faults_that_take_two_lines_to_see():
    def causes(*lines):
        return " ".join(map(str, logs.read(lines).findings))

    assert "TDA4VM lacks" in causes("~~~ soc == am68pa ~~~", "power_of_2_quantization    = 6")
    assert not causes("~~~ soc == am68a ~~~", "power_of_2_quantization    = 6")
    assert "NHWC" in causes("Results are all random", "DIM Error")
    assert not causes("num_frames_calibration = 1", "ONNX QDQ Enabled = 1")


def test_a_log_that_just_stops_is_no_success(tmp_path, capsys):
    code, text = explained(tmp_path, capsys, "[TIDL Import] parsing")
    assert code == 1 and "INCOMPLETE" in text


@given(st.sampled_from(sorted(FATAL)), st.sampled_from([str, str.upper, str.lower]), st.sampled_from([" ", "  ", "\t"]))
def test_case_colour_and_spacing_change_nothing(line, case, space):
    dressed = f"\x1b[1;31m{case(line).replace(' ', space)}\x1b[0m\r\n"
    assert [fault.cause for fault in logs.read([dressed]).faults] == [logs.read([line]).faults[0].cause]


@given(st.lists(st.one_of(st.text(), st.sampled_from([*FATAL, *WARNINGS, *HARMLESS])), max_size=8))
def test_any_text_is_read_and_cannot_steer_the_terminal(parts):
    assert all(str(finding).isprintable() for finding in logs.read(["".join(parts), *parts]).findings)


def test_a_windows_file_with_stray_bytes(tmp_path):
    (tmp_path / "log").write_bytes(b"\xef\xbb\xbfProcess Process-1:\r\n\xff\x00\r\nDIM Error\r\n")
    assert [fault.line for fault in logs.read_file(tmp_path / "log").faults] == [1, 3]


@pytest.mark.parametrize("content", [None, b"", b"shopping list"])
def test_what_is_no_log_is_refused(tmp_path, content):
    if content is not None:
        (tmp_path / "log").write_bytes(content)
    with pytest.raises(UserError, match=r"Cannot read|not the log of a compiler"):
        explain(tmp_path / "log")


def test_a_log_redirected_by_powershell(tmp_path):
    (tmp_path / "log").write_text("start\r\nDIM   Error\r\n", encoding="utf-16")
    assert "axis of size" in str(*logs.read_file(tmp_path / "log").faults)


def test_a_number_too_long_to_be_a_count_is_passed_over():
    assert logs.read(["num_frames_calibration = " + "9" * 5000]).findings == []


@pytest.mark.parametrize("before", [logs.LONGEST_LINE - 5, logs.LONGEST_LINE, 3 * logs.LONGEST_LINE + 17])
def test_a_fault_is_found_anywhere_in_a_very_long_line(tmp_path, before):
    (tmp_path / "log").write_text("tidl\n" + "#" * before + " Results are all random\nDIM Error\n")
    assert [fault.line for fault in logs.read_file(tmp_path / "log").faults] == [2, 3]
