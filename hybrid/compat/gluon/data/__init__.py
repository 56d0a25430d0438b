"""`mxnet.gluon.data`."""

from hybrid.compat.gluon.data import dataloader, vision
from hybrid.data import dataset, sampler
from hybrid.data.dataset import ArrayDataset, Dataset, RecordFileDataset, SimpleDataset
from hybrid.data.loader import DataLoader
from hybrid.data.sampler import (
    BatchSampler,
    FilterSampler,
    RandomSampler,
    Sampler,
    SequentialSampler,
)

__all__ = [
    "ArrayDataset",
    "BatchSampler",
    "DataLoader",
    "Dataset",
    "FilterSampler",
    "RandomSampler",
    "RecordFileDataset",
    "Sampler",
    "SequentialSampler",
    "SimpleDataset",
    "dataloader",
    "dataset",
    "sampler",
    "vision",
]
