# For about an hour of speech with a small vocabulary, on a CPU.
base: conformer-ctc
model:
  layers: 3
  width: 96
  kernel: 15
  subsampling_channels: 32
tokens: word
features: {mel_bins: 40, normalize: mean}
augment: {speeds: [0.85, 0.92, 1.0, 1.08, 1.15], freq_width: 6, time_masks: 2}
batch: 8
epochs: 72
optimizer: {lr: 2.5e-3, weight_decay: 0.2}
schedule: {warmup: 0.05}
save_every: 1000
