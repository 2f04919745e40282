"""A run's metrics as TensorBoard events. The file only grows, since a reader keeps its offset."""

import time
from collections.abc import Iterable, Mapping, Sequence
from pathlib import Path
from typing import Any

from policygrad.checkpoint.files import append_whole, translate_write_errors
from policygrad.checkpoint.run_directory import EVENTS_NAME

Row = Mapping[str, float]


class EventFile:
    """The event file in `directory`.

    Opening makes it show `rows`, and nothing after `timesteps`.
    """

    def __init__(self, directory: Path, rows: Sequence[Row], timesteps: int) -> None:
        from tensorboardX.proto.event_pb2 import Event, SessionLog

        self._path = directory / EVENTS_NAME
        self._event_class = Event
        last = self._find_last_complete_record()
        if last is None:
            self._write([Event(wall_time=time.time(), file_version="brain.Event:2")])
        event = Event.FromString(last or b"")
        step = event.step - event.HasField("session_log")
        if step > timesteps:
            # TensorBoard forgets all from a restart's step on, but skips a file's first restart.
            restart = SessionLog(status=SessionLog.START)
            self._write([Event(wall_time=time.time(), step=timesteps + 1, session_log=restart)] * 2)
        self.append(row for row in rows if row["timesteps"] > step)

    def append(self, rows: Iterable[Row]) -> None:
        """Write one event for each of `rows`.

        `SummaryWriter` writes one a value, at ten times the cost.
        """
        events = []
        for row in rows:
            events.append(self._event_class(wall_time=time.time(), step=int(row["timesteps"])))
            for name, value in row.items():
                if name != "timesteps":
                    events[-1].summary.value.add(tag=name, simple_value=value)
        self._write(events)

    def _write(self, events: Iterable[Any]) -> None:
        """Append `events` in the TFRecord format."""
        # A record is a length and a payload, each followed by its checksum.
        payloads = [event.SerializeToString() for event in events]
        fields = [field for x in payloads for field in (len(x).to_bytes(8, "little"), x)]
        append_whole(self._path, b"".join(field + _compute_checksum(field) for field in fields))

    def _find_last_complete_record(self) -> bytes | None:
        """Return the payload of the last intact record, and truncate the file after it."""
        with translate_write_errors(self._path), self._path.open("a+b") as file:
            file.seek(0)
            data = file.read()
            starts = [0]
            while (end := starts[-1] + 16 + _read_length(data, starts[-1])) <= len(data):
                starts.append(end)
            while len(starts) > 1:
                payload = data[starts[-2] + 12 : starts[-1] - 4]
                end = starts[-1]
                if _compute_checksum(payload) == data[end - 4 : end]:
                    break
                starts.pop()
            file.truncate(starts[-1])
        return payload if len(starts) > 1 else None


def _read_length(data: bytes, start: int) -> int:
    """Return the payload length of the record that begins at `start`."""
    return int.from_bytes(data[start : start + 8], "little")


def _compute_checksum(data: bytes) -> bytes:
    """Return the masked CRC-32C of `data`, as TFRecord stores it."""
    from tensorboardX.record_writer import masked_crc32c

    return masked_crc32c(data).to_bytes(4, "little")
