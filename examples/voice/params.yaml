overrides: []
model:
  path: wheel/silero_vad/data/silero_vad.onnx
  constants: {sr: 16000}
  shape: {input: [1, 576], state: [2, 1, 128]}
frames: {path: speech.npy}
