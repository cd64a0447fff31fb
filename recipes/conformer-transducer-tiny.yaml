# For an hour or so of speech with a small vocabulary, on a CPU.
base: conformer-transducer
model:
  layers: 4
  width: 128
  kernel: 15
  subsampling_channels: 32
  predictor: stateless
  predictor_width: 128
  joint_width: 128
  ctc_weight: 0.3
tokens: word
augment: {freq_width: 15, time_masks: 2}
batch: 16
epochs: 40
optimizer: {lr: 2e-3}
schedule: {warmup: 0.1}
