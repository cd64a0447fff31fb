# For about a megabyte of text, on a CPU.
base: gpt2
model: {layers: 4, width: 128, heads: 4, positions: 128}
dropout: 0
tokens: char
batch: 16
steps: 1500
optimizer: {lr: 3e-3}
