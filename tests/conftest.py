from hypothesis import HealthCheck, settings

import edgeship  # noqa: F401  (turns telemetry off before any test loads a runtime)

settings.register_profile(
    "seeded", derandomize=True, database=None, deadline=None, max_examples=25, suppress_health_check=list(HealthCheck)
)
settings.load_profile("seeded")
