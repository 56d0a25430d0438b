"""Gluon's layers, by topic. `hybrid.nn` exports them all."""
