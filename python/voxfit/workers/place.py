"""A worker's place among the others, from the environment that torchrun, srun or `devices` gave it."""

import re
from collections.abc import Mapping
from dataclasses import dataclass

# The folder through which the workers of `devices` meet and reply.
FOLDER_VARIABLE = "VOXFIT_WORKERS_FOLDER"


@dataclass(frozen=True)
class Place:
    rank: int = 0
    size: int = 1
    local_rank: int = 0
    local_size: int = 1
    address: str = "127.0.0.1"  # of the rendezvous
    port: int = 0
    serves: bool = False  # whether this worker holds the rendezvous
    folder: str = ""

    @property
    def spans_machines(self) -> bool:
        return self.size > self.local_size


def find(environment: Mapping[str, str]) -> Place:
    """torchrun's variables win, as it may run under srun. Raises ValueError."""
    try:
        if "RANK" in environment and int(environment.get("WORLD_SIZE", 1)) > 1:
            return _under_torchrun(environment)
        # A batch script has Slurm's variables too, but no step.
        if "RANK" not in environment and int(environment.get("SLURM_STEP_NUM_TASKS", 1)) > 1:
            return _under_srun(environment)
    except (IndexError, KeyError, ValueError) as error:
        raise ValueError(
            f"The launcher's environment lacks a variable, or has a wrong one: {error}."
        ) from error
    return Place()


def _under_torchrun(environment: Mapping[str, str]) -> Place:
    rank, size = int(environment["RANK"]), int(environment["WORLD_SIZE"])
    numbers = rank, size, int(environment.get("LOCAL_RANK", 0)), int(environment.get("LOCAL_WORLD_SIZE", 1))
    if FOLDER_VARIABLE in environment:
        return Place(*numbers, folder=environment[FOLDER_VARIABLE])
    serves = rank == 0 and environment.get("TORCHELASTIC_USE_AGENT_STORE") != "True"
    return Place(*numbers, environment["MASTER_ADDR"], int(environment["MASTER_PORT"]), serves)


def _under_srun(environment: Mapping[str, str]) -> Place:
    rank, size = int(environment["SLURM_PROCID"]), int(environment["SLURM_STEP_NUM_TASKS"])
    # As in "4(x2),3".
    runs = re.findall(r"(\d+)(?:\(x(\d+)\))?", environment["SLURM_STEP_TASKS_PER_NODE"])
    tasks = [int(count) for count, times in runs for _ in range(int(times or 1))]
    # The first of "gpu[01-03,07],cpu1".
    first_node = re.sub(r"\[(\d+)[^]]*]", r"\1", environment["SLURM_STEP_NODELIST"]).partition(",")[0]
    port = 20000 + (10 * int(environment["SLURM_JOB_ID"]) + int(environment.get("SLURM_STEP_ID", 0))) % 12000
    return Place(
        rank,
        size,
        int(environment["SLURM_LOCALID"]),
        tasks[int(environment["SLURM_NODEID"])],
        environment.get("MASTER_ADDR", first_node) if len(tasks) > 1 else "127.0.0.1",
        int(environment.get("MASTER_PORT", port)),
        rank == 0,
    )
