"""A study's directory, which stores each run as `runs/CELL_KEY/SEED.json`."""

import json
import os
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

from pydantic import ValidationError

from policygrad import __version__
from policygrad.checkpoint.files import write_atomically
from policygrad.checkpoint.format_1 import get_implicit_settings
from policygrad.checkpoint.run_directory import is_empty, lock_directory
from policygrad.errors import InputError
from policygrad.study.compare.cell import Cell
from policygrad.study.compare.input_files import find_changed_file
from policygrad.study.compare.records import Run

FORMAT_VERSION = 2
INDEX_FILE = "study.json"


class StudyDirectory:
    """Stores runs under their cell's key, so that a changed grid overwrites none.

    It holds a lock on the directory until `close`.

    Args:
        location: A directory that is missing, empty, or from an earlier study.
        cells: The cells to list in the index file.

    Attributes:
        path: The absolute path of the directory.

    Raises:
        InputError: The directory holds other files, is locked, or has a newer format.
    """

    def __init__(self, location: str | os.PathLike[str], cells: Sequence[Cell]) -> None:
        self.path = Path(location).expanduser().absolute()
        index_path = self.path / INDEX_FILE
        if not (is_empty(self.path) or index_path.is_file()):
            raise InputError(
                f"folder must be empty or hold a study; got {self.path}, which has other files "
                f"and no {INDEX_FILE}. Choose another directory."
            )
        self._lock = lock_directory(self.path)
        self._notes: dict[str, None] = {}  # an ordered set
        index = _read_json(index_path)
        if index.get("format", FORMAT_VERSION) > FORMAT_VERSION:
            self.close()
            raise InputError(
                f"{self.path} is from a newer policygrad: it has format {index['format']}; "
                f"expected at most {FORMAT_VERSION}. Upgrade policygrad."
            )
        # By cell directory, as they were before this study wrote any.
        self._stored_settings = {
            path.parent: _read_json(path) for path in self.path.glob("runs/*/settings.json")
        }
        self._format_1_cells = index.get("format_1_cells", index.get("cells", []))
        new_index = {
            "format": FORMAT_VERSION,
            "policygrad": __version__,
            "cells": [
                {"env": cell.env_label, "label": cell.label, "runs": f"runs/{cell.key}"}
                for cell in cells
            ],
            "format_1_cells": self._format_1_cells,
        }
        _write_json(index_path, new_index)
        for cell in cells:
            self.write_settings(cell)

    @property
    def notes(self) -> list[str]:
        """Why stored runs were not reused, and which come from format 1, for the user."""
        return list(self._notes)

    def write_settings(self, cell: Cell) -> None:
        """Write the settings, digests and labels of `cell` to its `settings.json`."""
        identity = {"code": cell.identity.digests, "labels": [cell.label, cell.env_label]}
        _write_json(self.path / "runs" / cell.key / "settings.json", cell.settings | identity)

    def find_reusable_run(self, cell: Cell, seed: int) -> Run | None:
        """Return the stored run of `cell` with `seed`, if training again would reproduce it.

        If a stored run is out of date, this returns None and adds the reason to `notes`.

        Raises:
            InputError: The run's file is corrupt.
        """
        run = _read_finished_run(self._get_run_path(cell, seed))
        if run is None:
            return self._search_other_keys(cell, seed)
        reason = self._find_rerun_reason(cell, run)
        if reason:
            self._record_rerun_reason(cell, reason)
            return None
        return run

    def save_run(self, cell: Cell, run: Run) -> None:
        """Write `run` of `cell` as JSON, and its checkpoint, if any, beside it."""
        path = self._get_run_path(cell, run.seed)
        if run.agent:
            write_atomically(path.with_suffix(".safetensors"), run.agent)
        elif not run.error:
            old_checkpoint = self.find_checkpoint(cell, run.seed)
            if old_checkpoint:  # it is not this run's, but it may be the only copy
                old_checkpoint.replace(old_checkpoint.with_stem(f"{run.seed}-earlier"))
        write_atomically(path, run.model_dump_json(exclude={"agent"}).encode())

    def find_checkpoint(self, cell: Cell, seed: int) -> Path | None:
        """Return the path of the saved checkpoint of `cell` with `seed`, or None."""
        path = self._get_run_path(cell, seed).with_suffix(".safetensors")
        return path if path.is_file() else None

    def close(self) -> None:
        """Release the lock on the directory."""
        self._lock.release()

    def _get_run_path(self, cell: Cell, seed: int) -> Path:
        """Return the path of the JSON file of `cell` with `seed`."""
        return self.path / "runs" / cell.key / f"{seed}.json"

    def _find_rerun_reason(self, cell: Cell, run: Run) -> str | None:
        """Return why `run`, which is stored under the key of `cell`, cannot be reused, or None."""
        if cell.identity.unreadable_reason:
            return cell.identity.unreadable_reason
        changed_path = find_changed_file(run.files)
        if changed_path:
            return f"{changed_path} has changed"
        if cell.saves_checkpoints and not self.find_checkpoint(cell, run.seed):
            return "its checkpoints were not saved"
        return None

    def _search_other_keys(self, cell: Cell, seed: int) -> Run | None:
        """Return a reusable format 1 run, or else note how stored cells differ from `cell`."""
        path = self._get_run_path(cell, seed)
        is_new_key = path.parent not in self._stored_settings
        for directory, stored in self._stored_settings.items():
            if _is_format_1(stored) and _has_same_settings(cell, stored):
                run = _read_finished_run(directory / path.name)
                if run is None:
                    continue
                if self._can_reuse_format_1(cell, directory):
                    note = "has runs from an earlier policygrad, whose curves lag by 100 episodes"
                    self._notes[f"{cell.name} {note}."] = None
                    return run
                self._record_rerun_reason(cell, "its earlier runs have no record of their code")
            elif is_new_key and [cell.label, cell.env_label] in self._get_labels(directory):
                self._record_differences(cell, stored)
        return None

    def _can_reuse_format_1(self, cell: Cell, directory: Path) -> bool:
        """Return whether the format 1 runs in `directory` are certainly those of `cell`.

        Format 1 identified an algorithm only by its name, which a subclass shares.
        """
        labels = {label for label, _ in self._get_labels(directory)}
        return cell.is_built_in and not cell.saves_checkpoints and labels <= {cell.label}

    def _get_labels(self, directory: Path) -> list[list[str]]:
        """Return each [label, env label] under which the runs in `directory` were stored."""
        labels = self._stored_settings[directory].get("labels")
        if labels:
            return [labels]
        return [
            [item["label"], item["env"]]
            for item in self._format_1_cells
            if item["runs"] == f"runs/{directory.name}"
        ]

    def _record_differences(self, cell: Cell, stored: Mapping[str, Any]) -> None:
        """Note why `cell` has a new key, where the user may not know: other defaults or code."""
        settings = _to_json_data(cell.settings)
        if _is_format_1(stored):  # which had other defaults
            differences = [
                f"{key}={value}"
                for key, value in _get_stored_config(cell, stored).items()
                if value != settings["config"].get(key)
            ]
            if differences:
                self._record_rerun_reason(cell, f"its earlier runs had {', '.join(differences)}")
        elif _has_same_settings(cell, {**stored, "env_kwargs": settings["env_kwargs"]}):
            digests = cell.identity.digests
            names = [name for name in digests if stored["code"].get(name) != digests[name]]
            reason = f"the code or data of its {' and '.join(names)} has changed"
            self._record_rerun_reason(cell, reason)

    def _record_rerun_reason(self, cell: Cell, reason: str) -> None:
        """Add a note that `cell` is trained again because of `reason`."""
        self._notes[f"{cell.name} runs again, since {reason}."] = None


def _read_finished_run(path: Path) -> Run | None:
    """Return the run at `path`, or None if there is none or it failed."""
    if not path.is_file():
        return None
    try:
        run = Run.model_validate_json(path.read_bytes())
    except ValidationError:
        raise InputError(
            f"{path} is corrupt, or from a newer policygrad. Delete it to run that seed again."
        ) from None
    return run if run.error is None else None


def _is_format_1(stored: Mapping[str, Any]) -> bool:
    """Return whether a cell's stored settings are from format 1, which had no code digests."""
    return "code" not in stored


def _has_same_settings(cell: Cell, stored: Mapping[str, Any]) -> bool:
    """Return whether `stored` has the settings of `cell`, ignoring digests and labels."""
    settings = {key: value for key, value in stored.items() if key not in ("code", "labels")}
    settings["config"] = _get_stored_config(cell, stored)
    return _to_json_data(cell.settings) == settings


def _get_stored_config(cell: Cell, stored: Mapping[str, Any]) -> dict[str, Any]:
    """Return the stored config, with the implicit values of settings that did not exist then."""
    implicit = get_implicit_settings(cell.algorithm.config_class)
    return {key: implicit.get(key) for key in cell.config} | stored.get("config", {})


def _read_json(path: Path) -> dict[str, Any]:
    """Read an index or settings file. A corrupt one counts as empty, since it is rewritten."""
    try:
        return dict(json.loads(path.read_bytes()))
    except OSError, ValueError, TypeError:
        return {}


def _write_json(path: Path, data: object) -> None:
    """Write `data` atomically as indented JSON."""
    write_atomically(path, json.dumps(_to_json_data(data), indent=2).encode() + b"\n")


def _to_json_data(data: Any) -> Any:
    """Return `data` as it would be read back from JSON, with other objects as their `repr`."""
    return json.loads(json.dumps(data, default=repr, skipkeys=True))
