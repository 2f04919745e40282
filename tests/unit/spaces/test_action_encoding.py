import numpy as np
from hypothesis import given
from hypothesis import strategies as st
from integration.imitation_tasks import MIXED_SPACE

from policygrad.spaces import Spaces


@given(st.integers(0, 2**31))
def test_encoding_an_action_inverts_decoding_it(seed):
    actions = Spaces.create(MIXED_SPACE, MIXED_SPACE, False).actions
    sampled = actions.sample_uniform(np.random.default_rng(seed), 6, None)
    encoded = actions.encode(actions.decode(sampled), 6, False)
    np.testing.assert_allclose(encoded, sampled, atol=1e-6)
