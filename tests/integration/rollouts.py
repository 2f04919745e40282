"""Reading the rollouts that `support.Spy` has recorded."""

import numpy as np


def get_real_steps(spy, env_index, field):
    """Return `field` of one slot's real steps, over all rollouts. An observation has one leaf."""
    columns = []
    for rollout in spy.rollouts:
        values = getattr(rollout, field)
        if field.endswith("observation"):
            (values,) = values
        is_real = np.asarray(rollout.real)[:, env_index]
        columns.append(np.asarray(values)[is_real, env_index])
    return np.concat(columns)
