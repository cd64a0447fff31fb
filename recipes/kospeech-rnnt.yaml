# KoSpeech's RNN-T, with its front end and training defaults.
model:
  family: transducer
  encoder: lstm
  layers: 4
  width: 320
  dropout: 0.2
  predictor: lstm
  predictor_width: 512
  predictor_dropout: 0
  joint: additive
  joint_width: 512
  vocab_size: 5000
tokens: bpe:4999
features: {window_ms: 20, normalize: scalar}
augment: {freq_masks: 2, freq_width: 17, time_masks: 4, time_width: 0.05}
batch: 32
epochs: 20
optimizer: {name: adam, lr: 1e-4, beta2: 0.999, weight_decay: 1e-5, clip: 400}
schedule: {decay: tri_stage, warmup: 400, floor: 0.05}
seed: 777
