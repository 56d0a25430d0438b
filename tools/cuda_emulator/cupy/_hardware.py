"""The emulated machine: two devices with the limits of an A100, and no peer access."""

DEVICE_COUNT = 2
COMPUTE_CAPABILITY = "80"
MEMORY_BYTES = 16 * 2**30
MAX_THREADS = 1024
MAX_BLOCK = (1024, 1024, 64)
MAX_GRID = (2**31 - 1, 65_535, 65_535)
DEFAULT_SHARED_BYTES = 48 * 1024
MAX_SHARED_BYTES = 163 * 1024

PROPERTIES = {
    "name": b"CUDA emulator",
    "major": int(COMPUTE_CAPABILITY[:-1]),
    "minor": int(COMPUTE_CAPABILITY[-1]),
    "totalGlobalMem": MEMORY_BYTES,
    "multiProcessorCount": 4,  # Few, so that grids sized by it stay small.
    "warpSize": 32,
    "maxThreadsPerBlock": MAX_THREADS,
    "maxThreadsPerMultiProcessor": 2048,
    "maxThreadsDim": MAX_BLOCK,
    "maxGridSize": MAX_GRID,
    "sharedMemPerBlock": DEFAULT_SHARED_BYTES,
    "sharedMemPerBlockOptin": MAX_SHARED_BYTES,
}
