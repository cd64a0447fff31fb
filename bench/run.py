"""Runs the benchmarks. Nothing else should be running."""

import argparse

import commands
import indexing
import joint_loss
import operators
import planning
import side_by_side
import training

if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--device", choices=["cpu", "cuda"], default="cpu")
    device = parser.parse_args().device
    joint_loss.compare(device)
    operators.report(device)
    side_by_side.report(device)
    training.report(device)
    planning.report(device)
    commands.report(device)
    indexing.report()
