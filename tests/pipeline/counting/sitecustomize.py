"""On PYTHONPATH, makes every Python process log each stage body that it runs. A Job is made for nothing else."""

import os
import signal
import time
from pathlib import Path

if "BODY_LOG" in os.environ:
    from edgeship.pipeline.stage import Job

    original = Job.__init__

    def logged(self, *arguments):
        original(self, *arguments)
        stage = self.out.name.rpartition("-")[0]
        with Path(os.environ["BODY_LOG"]).open("a") as log:
            log.write(f"{stage}\n")
        if stage == os.environ.get("HALT_IN"):
            (self.out / "half-written").write_text("x")
            if os.environ["HALT_WITH"] == "SIGINT":
                signal.signal(signal.SIGINT, signal.default_int_handler)  # a background job ignores it
            os.kill(os.getpid(), signal.Signals[os.environ["HALT_WITH"]])
            time.sleep(60)

    Job.__init__ = logged
