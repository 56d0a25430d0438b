"""Datasets, samplers, loaders, images and transforms."""
