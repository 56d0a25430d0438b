"""Optimizers, learning-rate schedules and the Trainer that applies them."""
