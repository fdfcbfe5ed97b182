"""The `task` config group, and the limits that a task's figures are held to."""

from dataclasses import dataclass, field, fields
from typing import get_args

from edgeship.errors import UserError
from edgeship.results.detector import FINISHED
from edgeship.results.task import TaskName

DEFAULT_SQNR_DB = 10.0
TASKS = get_args(TaskName)
# What `evaluate.kinds` may say of one output.
KINDS: dict[str, TaskName] = {"classes": "classification", "mask": "segmentation", "values": "regression"}
KINDS |= {name: name for name in TASKS if name != "detection"}
DETECTOR_FORMATS = ("yolov3", "yolov5", "yolov8", "yolox", "nanodet", "ssd", "detr", "rows")
BOX_FORMS = (*FINISHED, *(f"{form}n" for form in FINISHED))  # with n, in shares of the input's sides


def check_reference(key: str, reference: str | None, form: str) -> None:
    if reference is None:
        return
    if reference.count(":") != 1 or not all(map(str.isidentifier, reference.replace(":", ".").split("."))):
        raise UserError(f"{key} is '{reference}'", f"Write it as {form}.")


@dataclass
class TaskSettings:
    name: str = "auto"
    code: str | None = field(default=None, metadata={"code": True})  # module:Class, a task of the project's own
    format: str | None = None  # how a detector's outputs are laid out
    boxes: str | None = None  # the form of a detector's finished boxes
    anchors: list[list[float]] | None = None  # of a head before its decoding: for each level, widths and heights
    grid_offset: float | None = None  # where in its cell such a head measures from: 0 is the corner, 0.5 the centre
    variances: list[float] | None = None  # of an SSD before its decoding: for a centre, and for a size
    centre_scales: list[float] | None = None  # YOLOv4's scale_x_y, for each level

    def __post_init__(self) -> None:
        if self.name not in ("auto", *TASKS):
            raise UserError(f"task.name is '{self.name}'", f"Set task to auto, or to one of: {', '.join(TASKS)}.")
        check_reference("task.code", self.code, "module:Class")
        if self.format not in (None, *DETECTOR_FORMATS):
            raise UserError(f"task.format is '{self.format}'", f"Set it to one of: {', '.join(DETECTOR_FORMATS)}.")
        if self.format and self.name not in ("auto", "detection"):
            raise UserError(f"task.format describes a detector, and the task is {self.name}", "Set task=detection.")
        if self.boxes not in (None, *BOX_FORMS):
            raise UserError(f"task.boxes is '{self.boxes}'", f"Set it to one of: {', '.join(BOX_FORMS)}.")
        if any(not level or len(level) % 2 or min(level) <= 0 for level in self.anchors or []):
            raise UserError(
                f"task.anchors is {self.anchors}, but each anchor needs a width and a height above 0",
                "Give a list for each level, as in 'task.anchors=[[10,14,23,27],[81,82,135,169]]'.",
            )
        if not 0 <= (self.grid_offset or 0) <= 1:
            raise UserError(f"task.grid_offset is {self.grid_offset}", "Set it to a share of a cell, such as 0.5.")
        if self.variances is not None and (len(self.variances) != 2 or not all(each > 0 for each in self.variances)):
            remedy = "Give two numbers above 0, for a centre and for a size, as in 'task.variances=[0.1,0.2]'."
            raise UserError(f"task.variances is {self.variances}", remedy)
        if self.centre_scales and (self.format != "yolov3" or not all(1 <= each <= 2 for each in self.centre_scales)):
            remedy = "Give each level's scale_x_y, from 1 to 2, together with task.format=yolov3."
            raise UserError(f"task.centre_scales is {self.centre_scales}, and task.format is {self.format}", remedy)

    @property
    def says_detector(self) -> bool:
        return self.name == "detection" or self.format is not None


@dataclass
class Limits:
    """Where a model stops being good enough. docs/gate.md says how the defaults were measured."""

    min_retained: float = 0.95  # with labels: the share of the float model's accuracy, mAP or mIoU that ours keeps
    min_agreement: float = 0.9  # the share of a classifier's answers that must not change
    min_box_agreement: float = 0.85  # the share of a detector's confident boxes that both models find
    min_mask_agreement: float = 0.8  # the overlap of a segmenter's masks with the float model's
    min_sqnr_db: float | None = None  # if set, of every output; otherwise a regression needs DEFAULT_SQNR_DB
    min_depth_agreement: float = 0.98  # the share of depths within 25% of the float model's
    min_depth_accuracy: float = 0.95  # 1 less the mean relative error of depths
    min_psnr_db: float = 30.0  # of a picture, against the float model's
    min_change_db: float = 6.0  # of what a model that mostly passes its input on changes in it
    min_cosine: float = 0.95  # of an embedding with the float model's, apart from what all frames share
    min_neighbours: float = 0.8  # the share of each embedding's nearest neighbours that stay near
    enough_frames: int = 100  # from this many on, changed answers are only counted, and labels replace overlaps

    def __post_init__(self) -> None:
        for key in (setting.name for setting in fields(Limits)):
            if key.startswith("min_") and not key.endswith("_db") and not 0 <= getattr(self, key) <= 1:
                raise UserError(f"evaluate.{key} is {getattr(self, key)}", "Set it to a share between 0 and 1.")

    @property
    def sqnr_db(self) -> float:
        return DEFAULT_SQNR_DB if self.min_sqnr_db is None else self.min_sqnr_db
