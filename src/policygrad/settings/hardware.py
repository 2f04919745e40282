"""Settings for devices and worker processes."""

from typing import Annotated, Any, ClassVar, Literal

from pydantic import Field, PlainValidator, TypeAdapter, ValidationError

from policygrad.settings.config import describe_field
from policygrad.settings.model import AnyCase, Integer, NoneAsText, Settings

MAX_WORKERS = 1024


def _create_count_validator(
    keyword: str, minimum: int, maximum: int | None = None
) -> PlainValidator:
    """Return a validator that accepts `keyword`, or an integer from `minimum` to `maximum`."""

    def validate(value: Any) -> int | str:
        if value == keyword:
            return value
        try:
            return TypeAdapter(Annotated[Integer, Field(ge=minimum, le=maximum)]).validate_python(
                value
            )
        except ValidationError:
            bounds = f"from {minimum} to {maximum:,}" if maximum else f"of at least {minimum}"
            raise ValueError(f'should be a whole number {bounds}, or "{keyword}"') from None

    return PlainValidator(validate)


Device = Annotated[
    Literal["auto", "cpu", "gpu"],
    AnyCase,
    describe_field("training device; auto selects the faster"),
]
NDevices = Annotated[
    Annotated[Any, _create_count_validator("all", 1)] | None,
    NoneAsText,
    AnyCase,
    describe_field("number of devices, or all; default: 1, or all in a multi-process run"),
]
NWorkers = Annotated[
    Any,
    _create_count_validator("auto", 0, MAX_WORKERS),
    AnyCase,
    describe_field("number of subprocesses that step Gymnasium envs; auto benchmarks the env"),
]


class WorkerSettings(Settings):
    """The validated `n_workers` argument."""

    n_workers: NWorkers = 0


class HardwareSettings(Settings):
    """The validated `device` and `n_devices` arguments."""

    key_label: ClassVar[str] = "hardware setting"

    device: Device = "auto"
    n_devices: NDevices = None

    @classmethod
    def from_options(cls, device: Any, n_devices: Any) -> HardwareSettings:
        """Return the settings for the unvalidated arguments `device` and `n_devices`."""
        return cls(device=device, n_devices=n_devices)
