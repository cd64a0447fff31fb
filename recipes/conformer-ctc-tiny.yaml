# For about an hour of speech with a small vocabulary, on a CPU.
base: conformer-ctc
model:
  layers: 3
  width: 96
  kernel: 15
  subsampling_channels: 32
tokens: word
features: {mel_bins: 40, normalize: scalar}
augment: {freq_width: 6, time_masks: 2}
batch: 8
epochs: 90
optimizer: {lr: 2.5e-3, weight_decay: 0.1}
schedule: {warmup: 0.05}
save_every: 1000
