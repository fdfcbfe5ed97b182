# The project's settings, for `dvc repro`, `edgeship run` and Prefect alike. An empty key keeps its value from conf/.
overrides: []
model:
  use: null
  path: null
  name: null
  shape: null
  outputs: null
  constants: null
  fold_preprocess: null
frames:
  use: null
  path: null
  count: null
  max_heldout: null
preprocess:
  use: null
  resize: null
  crop_fraction: null
  interpolation: null
  pad_value: null
  pad_at: null
  channels: null
  layout: null
  divisor: null
  mean: null
  std: null
  scale: null
  inputs: null
task:
  use: null
  name: null
  format: null
  code: null
  boxes: null
  anchors: null
  grid_offset: null
  variances: null
  centre_scales: null
target:
  use: null
  name: null
  rewrites: null
  deny: null
  memory_budget_mb: null
  reference_frames: null
quantize:
  use: null
  method: null
  scheme: null
  mixed: null
  mixed_budget: null
  optimise: null
  percentile: null
  round_decoding: null
evaluate:
  use: null
  min_agreement: null
  min_mask_agreement: null
  min_sqnr_db: null
  enough_frames: null
  kinds: null
  frames: null
  labels: null
  gate: null
  class_names: null
  metric: null
  min_metric: null
  min_retained: null
  min_box_agreement: null
  min_depth_agreement: null
  min_depth_accuracy: null
  min_psnr_db: null
  min_change_db: null
  min_cosine: null
  min_neighbours: null
device:
  use: null
  kind: null
  host: null
  hosts: null
  root: null
  user: null
  port: null
  ssh_config: null
  ssh_options: null
  python: null
  env: null
  approval: null
  keep: null
  rollback_to: null
  latency_budget_ms: null
  time_limit: null
flow:
  use: null
  until: null
  retries: null
  retry_delay_seconds: null
  time_limit_seconds: null
  task_runner: null
  workers: null
  scheduler: null
  work_pool: null
  stages: null
sweep:
  use: null
  objective: null
  strict: null
  max_latency_ms: null
  max_size_mb: null
  max_memory_mb: null
  min_offload: null
product: null
board: null
out: null
