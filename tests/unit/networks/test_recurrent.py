"""The recurrent cells, against Equinox's."""

import equinox as eqx
import jax
import numpy as np

from policygrad.networks.recurrent import GRU, LSTM


def test_gru_and_lstm_equal_those_of_equinox():
    x, state, cells = np.random.default_rng(0).normal(size=(3, 1, 5)).astype(np.float32)
    reference = eqx.nn.GRUCell(5, 5, use_bias=False, key=jax.random.key(0))
    ours = GRU(np.asarray(reference.weight_hh.T))
    actual = ours(state, x @ np.asarray(reference.weight_ih.T), state @ ours.weight)
    np.testing.assert_allclose(actual[0], reference(x[0], state[0]), atol=1e-6)

    reference = eqx.nn.LSTMCell(5, 5, use_bias=False, key=jax.random.key(0))
    order = np.arange(20).reshape(4, 5)[[0, 1, 3, 2]].ravel()  # its output gate is last
    ours = LSTM(np.asarray(reference.weight_hh[order].T))
    from_input = x @ np.asarray(reference.weight_ih[order].T)
    actual = ours(np.hstack([state, cells]), from_input, state @ ours.weight)
    np.testing.assert_allclose(
        actual[0], np.hstack(reference(x[0], (state[0], cells[0]))), atol=1e-6
    )
