import numpy as np
import pytest
from hypothesis import HealthCheck, settings

from edgeship import telemetry

telemetry.switch_off()  # before any test loads a runtime

settings.register_profile(
    "seeded", derandomize=True, database=None, deadline=None, max_examples=25, suppress_health_check=list(HealthCheck)
)
settings.load_profile("seeded")


@pytest.fixture(autouse=True)
def same_numbers_in_any_order(request):
    """A module's own generator starts again for each test, so that none depends on which ran before it."""
    for generator in vars(request.module).values():
        if isinstance(generator, np.random.Generator):
            generator.bit_generator.state = np.random.default_rng(1).bit_generator.state
