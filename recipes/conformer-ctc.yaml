# The encoder of Conformer-M (Gulati et al., 2020).
model:
  family: ctc
  encoder: conformer
  layers: 16
  width: 256
  heads: 4
  kernel: 31
  subsampling_channels: 256
tokens: bpe:1023
augment: {speeds: [0.9, 1.0, 1.1], freq_masks: 2, freq_width: 27, time_masks: 10, time_width: 0.05}
batch: 600s
epochs: 50
optimizer: {lr: 1.5e-3}
schedule: {warmup: 0.05}
