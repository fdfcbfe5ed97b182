"""What every generator of C sources needs."""

from pathlib import Path

import jinja2
import numpy as np


def templates_beside(module_file: str, *, indented_tags: bool = False) -> jinja2.Environment:
    """Those in the folder templates/ beside a module, which is where a cache key looks for them."""
    return jinja2.Environment(
        loader=jinja2.FileSystemLoader(Path(module_file).with_name("templates")),
        undefined=jinja2.StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=indented_tags,
        keep_trailing_newline=True,
    )


def float_literal(value: float) -> str:
    """The shortest that reads back as the same float32."""
    return f"{np.float32(value)!s}f"
