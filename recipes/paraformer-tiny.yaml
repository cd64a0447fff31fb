# For about an hour of speech with a small vocabulary, on a CPU.
base: paraformer
model:
  layers: 4
  width: 96
  hidden: 256
  decoder: {layers: 1, hidden: 256, kernel: 3}
tokens: word
features: {mel_bins: 40}
augment: {speeds: [0.9, 1.0, 1.1], freq_width: 6, time_masks: 2, time_width: 2}
loss: {glancing: 0.4}
batch: 8
epochs: 80
optimizer: {name: adamw, lr: 2.5e-3, beta2: 0.98, weight_decay: 0.1}
schedule: {decay: cosine, warmup: 0.05}
save_every: 1000
