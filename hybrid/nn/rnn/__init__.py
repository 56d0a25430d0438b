"""Recurrent layers and cells. `gluon.rnn` and `gluon.contrib.rnn` export them."""
