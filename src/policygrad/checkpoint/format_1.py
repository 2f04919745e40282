"""Migrating the tensors and settings of format 1 to format 2. The agent acts exactly as it did."""

from collections.abc import Mapping
from typing import Any

import numpy as np

from policygrad.settings.config import Config

NEW_SETTINGS = {"stagger_episodes": False, "target_kl": None}
NEW_ZERO_TENSORS = (
    "origin",
    "unusual_steps",
    "last_outlier",
    "calm_steps",
    "calm_mean",
    "is_frozen",
    "knows_success",
)


def get_implicit_settings(config_class: type[Config]) -> dict[str, Any]:
    """Return the value that each setting of `config_class` has if a stored run omits it."""
    defaults = {
        key: x.default for key, x in config_class.model_fields.items() if not x.is_required()
    }
    return defaults | {key: x for key, x in NEW_SETTINGS.items() if key in defaults}


def migrate_tensors(
    stored: Mapping[str, np.ndarray], templates: Mapping[str, np.ndarray]
) -> dict[str, np.ndarray]:
    """Return the `stored` tensors under the names, and in the shapes, of `templates`."""
    tensors = dict(stored)
    for name, template in templates.items():
        parent, _, field = name.rpartition("/")
        old = stored.get(name)
        if not name.startswith("tally/"):
            # A user's weights, and their optimiser's state, were stored in their own precision.
            if old is not None and old.dtype.kind == "f":
                tensors[name] = old.astype(np.float32)
        elif field in ("std", "rms"):
            squared = f"{parent}/{'variance' if field == 'std' else 'mean_square'}"
            if squared in stored:
                tensors[name] = np.sqrt(np.maximum(tensors.pop(squared), 0))
        elif field == "largest" and f"{parent}/rms" in tensors:
            tensors[name] = tensors[f"{parent}/rms"]
        elif field == "count" and old is not None and not old.ndim:
            tensors[name] = np.broadcast_to(old, template.shape)
        elif field == "recent" and old is not None and old.ndim == 2:
            tensors[name] = np.pad(old, ((0, 0), (0, 1)))
        elif field == "gain":
            tensors[name] = np.ones_like(template)
        elif field in NEW_ZERO_TENSORS:
            tensors[name] = np.zeros_like(template)
    return tensors
