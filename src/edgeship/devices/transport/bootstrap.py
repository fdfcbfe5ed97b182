"""Sending the agent to a bare Python interpreter, so that nothing has to be installed on a device."""

import hashlib
import json
from functools import cache
from pathlib import Path

from edgeship.devices import agent

# One plain line, so that any login shell passes it on and any Python can at least say that it is too old.
# The working folder leaves the path first: a stray numpy.py there is not the runtime.
BOOTSTRAP = "import sys; sys.path[:] = filter(None, sys.path); exec(getattr(sys.stdin, 'buffer', sys.stdin).readline())"
LOADER = """
if sys.version_info < (3, 8):
    sys.exit("Python 3.8 or later is needed, and this is " + sys.version.split()[0])
from importlib.machinery import ModuleSpec, SourceFileLoader

class Sent:
    def find_spec(self, name, path, target=None):
        return ModuleSpec(name, self, is_package=True) if name in SOURCES else None

    def create_module(self, spec):
        return None

    def exec_module(self, module):
        name = module.__name__
        code = SourceFileLoader(name, FILES[name]).get_code(name) if name in FILES else None
        exec(code or compile(SOURCES[name], "<%s>" % name, "exec"), module.__dict__)

sys.meta_path.insert(0, Sent())
from edgeship.devices.agent.server import serve
serve(VERSION)
"""


@cache
def agent_program(*, here: bool) -> bytes:
    """The agent's source, as the one line that BOOTSTRAP reads.

    If it is for the interpreter that runs `here`, that finds the files' bytecode, and starts in two thirds of the time.
    """
    folder = Path(agent.__file__).parent
    sources = {"edgeship": "", "edgeship.devices": ""}
    files = {}
    for path in sorted(folder.rglob("[!.]*.py")):
        module = path.parent if path.name == "__init__.py" else path.with_suffix("")
        name = ".".join([agent.__name__, *module.relative_to(folder).parts])
        sources[name] = path.read_text("utf-8")
        if here:
            files[name] = str(path)
    version = hashlib.sha256(json.dumps(sources).encode()).hexdigest()
    sent = sources | dict.fromkeys(files, "")
    return f"SOURCES = {sent!a}; FILES = {files!a}; VERSION = {version!a}; exec({LOADER!a})\n".encode()
