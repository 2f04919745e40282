"""The invariances of networks on entity sets, and their layers against known answers."""

import functools

import numpy as np
import pytest
from entity_support import create_observation, create_random_agent
from gymnasium import spaces
from hypothesis import given
from hypothesis import strategies as st

from policygrad.networks.distributions import Head, Pointer
from policygrad.networks.entity_layers import AttentionLayer, MessagePassing
from policygrad.networks.layers import Linear

SEEDS = st.integers(0, 2**16)
ENCODERS = ("pooling", "attention")


@functools.cache
def get_agent(pointer_input, encoder):
    return create_random_agent(pointer_input=pointer_input, entity_encoder=encoder)


def describe(agent, observation):
    """Return the pointer's probabilities, and all other outputs as one vector."""
    described = agent.action_probabilities(observation)
    others = described["amount"]["mean"], described["mode"].ravel(), [agent.value(observation)]
    return described["index"], np.concat(others)


def permute(observation, order, edge_order):
    nodes, edges, links = observation["graph"]
    graph = spaces.GraphInstance(
        nodes[order], edges[edge_order], order.argsort()[links[edge_order]]
    )
    jobs = tuple(observation["jobs"][index] for index in order)
    return observation | {"graph": graph, "jobs": jobs, "rows": observation["rows"][order]}


@pytest.mark.parametrize("encoder", ENCODERS)
@pytest.mark.parametrize("key", ["jobs", "graph", "rows"])
@given(seed=SEEDS, size=st.integers(2, 40))
def test_permuting_rows_permutes_only_the_pointer_probabilities(key, encoder, seed, size):
    rng = np.random.default_rng(seed)
    observation = create_observation(rng, size)
    order = rng.permutation(size)
    permuted = permute(observation, order, rng.permutation(2 * size))
    probabilities, others = describe(get_agent(key, encoder), observation)
    permuted_probabilities, permuted_others = describe(get_agent(key, encoder), permuted)
    np.testing.assert_allclose(permuted_probabilities[:size], probabilities[order], atol=2e-4)
    np.testing.assert_allclose(permuted_others, others, rtol=1e-3, atol=1e-3)
    assert probabilities[:size].sum() == pytest.approx(1)


@pytest.mark.parametrize("encoder", ENCODERS)
@pytest.mark.parametrize("key", ["clock", "graph", "rows"])
def test_each_other_part_of_an_observation_affects_the_pointer(key, encoder):
    rng = np.random.default_rng(0)
    observation = create_observation(rng, 5)
    batch = [observation | {key: create_observation(rng, 5)[key]} for _ in range(9)]
    probabilities = get_agent("jobs", encoder).action_probabilities(batch)["index"]
    assert np.ptp(probabilities, axis=0).max() > 1e-5  # rounding gives under 1e-6


@pytest.mark.parametrize("encoder", ENCODERS)
@given(seed=SEEDS, size=st.integers(0, 9))
def test_a_larger_set_in_the_batch_changes_nothing(encoder, seed, size):
    rng = np.random.default_rng(seed)
    agent = get_agent("graph", encoder)
    observation = create_observation(rng, size)
    batch = [observation, create_observation(rng, 35)]
    probabilities, others = describe(agent, observation)
    padded = agent.action_probabilities(batch)["index"][0]
    np.testing.assert_allclose(padded, np.pad(probabilities, (0, 23)), atol=2e-4)
    assert agent.value(batch)[0] == pytest.approx(others[-1], rel=1e-3, abs=1e-3)


@pytest.mark.parametrize("encoder", ENCODERS)
def test_masked_rows_change_nothing_whatever_they_hold(encoder):
    agent = get_agent("rows", encoder)
    observation = create_observation(np.random.default_rng(0), 3)
    is_valid = np.array([0, 1, 1, 0, 1, 0], bool)
    rows = np.full((6, 2), np.nan, np.float32)
    rows[is_valid] = observation["rows"]
    probabilities, others = describe(agent, observation)
    padded, padded_others = describe(agent, observation | {"rows": rows, "rows_mask": is_valid})
    np.testing.assert_allclose(padded[:6][is_valid], probabilities[:3], atol=1e-5)
    np.testing.assert_allclose(padded_others, others, atol=1e-4)


def test_there_is_a_probability_for_each_row_beyond_the_size_of_the_action():
    observation = create_observation(np.random.default_rng(0), 20)
    observation["rows_mask"][15:] = 0
    assert len(describe(get_agent("rows", "pooling"), observation)[0]) == 20


def test_the_pointer_of_an_empty_set_is_0():
    observation = create_observation(np.random.default_rng(0), 0)
    agent = get_agent("jobs", "pooling")
    assert agent.action_probabilities(observation)["index"].tolist() == [1] + [0] * 11
    assert agent.predict(observation, deterministic=False)["index"] == 0


def test_message_passing_averages_the_neighbours_in_each_direction():
    # The layer copies the mean over incoming edges, the same over outgoing ones, and the in-degree.
    weight = np.zeros((11, 3), np.float32)
    weight[[3, 7, 6], [0, 1, 2]] = 1
    graph = MessagePassing(None, (Linear.from_weight(weight),), links_index=0)
    nodes = np.float32([[2, 0, 0], [6, 0, 0], [1, 0, 0]])
    links = np.int32([[[0, 2], [1, 2], [1, 0]]])
    observation = links, np.array([[True, True, False]])
    added = graph(nodes, observation, np.ones((1, 3), bool)) - nodes
    np.testing.assert_allclose(added, [[0, 1, 0], [0, 1, 0], [4, 0, np.log(3) / 2]], atol=1e-6)


def test_attention_equals_its_formula():
    rng = np.random.default_rng(0)
    projection, output, hidden, last = (
        rng.normal(size=(8, size)).astype(np.float32) for size in (24, 8, 8, 8)
    )
    layer = AttentionLayer(*map(Linear.from_weight, (projection, output, hidden, last)))
    rows = rng.normal(size=(5, 8)).astype(np.float32)

    def standardize(x):
        return (x - x.mean(1, keepdims=True)) / x.std(1, keepdims=True)

    queries, keys, values = (standardize(rows[:3]) @ projection).reshape(3, 3, 4, 2).swapaxes(0, 1)
    odds = np.exp(np.einsum("ihd,jhd->hij", queries, keys) / np.sqrt(2))
    mixed = np.einsum("hij,jhd->ihd", odds / odds.sum(2, keepdims=True), values)
    expected = rows[:3] + mixed.reshape(3, 8) @ output
    expected += np.maximum(standardize(expected) @ hidden, 0) @ last
    np.testing.assert_allclose(layer(rows, np.arange(5)[None] < 3)[:3], expected, atol=2e-3)


def test_pointer_samples_have_its_probabilities():
    probabilities = np.float32([0, 0.5, 0, 0.1, 0.4, 0])
    count = 20_000
    logits = np.tile(np.log(probabilities + (probabilities == 0)), (count, 1))
    pointer = Head((), 0, has_pointer=True)(logits, None, np.tile(probabilities > 0, (count, 1)))
    assert isinstance(pointer, Pointer)
    noise = np.random.default_rng(0).gumbel(size=(count, 1)).astype(np.float32)
    noise[:2, 0] = -50, 50  # the uniform variates 0 and 1
    frequencies = np.bincount(pointer.sample(noise)[:, 0], minlength=6) / count
    np.testing.assert_allclose(frequencies, probabilities, atol=0.01)
    assert not frequencies[probabilities == 0].any()
