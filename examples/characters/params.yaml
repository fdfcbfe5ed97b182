overrides: []
model:
  path: wheel/ddddocr/common_det.onnx
  shape: [1, 3, 64, 96] # exported at 416x416, which is too much for a microcontroller
frames: {path: images}
preprocess: raw_bgr # YOLOX takes BGR pixels from 0 to 255
evaluate: {labels: labels}
quantize: fast
target: {use: ethos_u55, macs: 256, sram_kb: 256}
