# 3D-Speaker's ECAPA-TDNN and its settings for VoxCeleb2. Add augment.noise and augment.reverb for its corruptions.
model: {family: ecapa}
features: {scale: 1, normalize: centre}
augment: {speeds: [1.0, 0.9, 1.1]}
batch: 256
epochs: 70
optimizer: {name: sgd, lr: 0.2, weight_decay: 1e-4, clip: 0}
schedule: {decay: half_cosine, warmup: 0.0714285714, floor: 2.5e-4}
