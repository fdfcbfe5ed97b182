# `edgeship init` writes the stages that run edgeship, and keeps any others.
stages:
  configure:
    cmd: edgeship configure
    always_changed: true
    params:
    - overrides
    outs:
    - data/keys.json:
        cache: false
  shapes:
    cmd: edgeship stage shapes
    deps: []
    params:
    - data/keys.json:
      - shapes
    outs:
    - data/out/shapes
  import:
    cmd: edgeship stage import
    deps:
    - data/out/shapes
    params:
    - data/keys.json:
      - import
    outs:
    - data/out/import
  frames:
    cmd: edgeship stage frames
    deps:
    - data/out/shapes
    params:
    - data/keys.json:
      - frames
    outs:
    - data/out/frames
  quantize:
    cmd: edgeship stage quantize
    deps:
    - data/out/import
    - data/out/frames
    params:
    - data/keys.json:
      - quantize
    outs:
    - data/out/quantize
  compile:
    cmd: edgeship stage compile
    deps:
    - data/out/import
    - data/out/quantize
    - data/out/frames
    params:
    - data/keys.json:
      - compile
    outs:
    - data/out/compile
  evaluate:
    cmd: edgeship stage evaluate
    deps:
    - data/out/import
    - data/out/quantize
    - data/out/compile
    - data/out/frames
    params:
    - data/keys.json:
      - evaluate
    outs:
    - data/out/evaluate
    - data/layers.json:
        cache: false
    metrics:
    - data/metrics.json:
        cache: false
  deploy:
    cmd: edgeship stage deploy
    always_changed: true
    deps:
    - data/out/shapes/entry.json
    - data/out/import/entry.json
    - data/out/frames/entry.json
    - data/out/quantize/entry.json
    - data/out/compile/entry.json
    - data/out/evaluate/entry.json
plots:
- Error by layer:
    x: layer
    y:
      data/layers.json:
      - alone_db
      - accumulated_db
    y_label: SQNR, dB
