"""The models, arguments and checkpoints of other toolkits, translated at the edge."""
