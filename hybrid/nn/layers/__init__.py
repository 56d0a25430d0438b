"""Gluon's layers, by topic. `hybrid.nn` and `gluon.contrib` export them."""
