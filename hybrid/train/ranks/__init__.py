"""Training in many processes, over MPI. `hybrid.distributed` is the public face."""
