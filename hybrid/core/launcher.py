"""What `mpiexec` or `srun` has told this process, which is known before MPI is started."""

import os
import re

# MPICH's and Intel's names, then Open MPI's, then Slurm's, inside which the others may run.
_RANKS = ("PMI_SIZE", "OMPI_COMM_WORLD_SIZE", "SLURM_STEP_NUM_TASKS")
_RANKS_ON_HOST = ("MPI_LOCALNRANKS", "OMPI_COMM_WORLD_LOCAL_SIZE", "SLURM_STEP_TASKS_PER_NODE")
_OWN_RANK = ("PMI_RANK", "OMPI_COMM_WORLD_RANK", "SLURM_PROCID")


def _first_number(variables: tuple[str, ...]) -> int:
    # Slurm lists a count for every host, as in "4(x2),3". The first is the largest.
    numbers = (re.match(r"[0-9]+", os.environ.get(name, "")) for name in variables)
    return next((int(number[0]) for number in numbers if number), 0)


def launched_as() -> int:
    return _first_number(_OWN_RANK)


def launched_ranks() -> int:
    return _first_number(_RANKS) or 1


def ranks_on_host() -> int:
    return _first_number(_RANKS_ON_HOST) or 1
