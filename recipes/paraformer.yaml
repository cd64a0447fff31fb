# Paraformer-large's architecture and front end, with FunASR's settings for a large corpus.
model: {family: paraformer}
tokens: char
features: {window: hamming, stack: 7, stride: 6, normalize: none, cmvn: learn, dither: 1}
augment: {freq_masks: 1, freq_width: 29, time_masks: 1, time_width: 11}
batch: 600s
epochs: 150
optimizer: {name: adam, lr: 5e-4, beta2: 0.999, weight_decay: 0}
schedule: {decay: inverse_sqrt, warmup: 30000}
