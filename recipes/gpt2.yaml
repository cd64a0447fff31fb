# GPT-2 with 124 M parameters and its own tokenizer, with settings for training from the start.
model: {family: gpt2}
tokens: openai-community/gpt2
batch: 32
epochs: 3
optimizer: {lr: 6e-4, beta2: 0.95, weight_decay: 0.1, clip: 1}
schedule: {decay: half_cosine, warmup: 0.02, floor: 0.1}
