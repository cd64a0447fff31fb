# For about an hour of speech, on a CPU.
base: ecapa
model: {width: 128, squeeze_width: 32, attention_width: 32, norm_group: 32}
crop: 1.5
loss: {margin: 0.2, margin_start: 0, margin_end: 0.5}
batch: 32
epochs: 30
optimizer: {name: adamw, lr: 3e-3, weight_decay: 0.05, clip: 5}
schedule: {warmup: 0.05, floor: 0.01}
