"""Settings that change over a run."""

from collections.abc import Mapping
from typing import Annotated, Any, ClassVar, Literal, Self, get_args

from pydantic import Field, PlainValidator, TypeAdapter, ValidationError, model_validator

from policygrad.settings.model import Integer, Real, Settings

Shape = Literal["linear", "cosine", "exponential"]
SHAPES: tuple[str, ...] = get_args(Shape)
NonNegative = Annotated[Real, Field(ge=0, le=1e30, allow_inf_nan=False)]


class Schedule(Settings):
    """A setting that changes from `start` to `end` over `steps` env steps, and then stays at `end`.

    Attributes:
        start: The value at step 0.
        end: The final value.
        steps: The duration, in env steps.
        shape: The interpolation: "linear", "cosine" or "exponential".
    """

    key_label: ClassVar[str] = "schedule key"

    start: NonNegative
    end: NonNegative = 0.0
    steps: Annotated[Integer, Field(ge=1)]
    shape: Shape = "linear"

    @model_validator(mode="after")
    def _validate_exponential_range(self) -> Self:
        """Reject an exponential schedule that starts or ends at 0."""
        if self.shape == "exponential" and min(self.start, self.end) == 0:
            raise ValueError("an exponential schedule needs a start and an end above 0")
        return self


def _parse_schedule_fields(value: Any) -> dict[str, Any] | None:
    """Return the fields of a mapping or a "SHAPE:START[:END[:STEPS]]" string, or else None."""
    if isinstance(value, str) and 1 <= value.count(":") <= 3:
        return dict(zip(("shape", "start", "end", "steps"), value.split(":"), strict=False))
    return dict(value) if isinstance(value, Mapping) else None


def _parse_number_or_schedule(value: Any) -> float | Schedule:
    """Validate the value of a `Scheduled` field."""
    if isinstance(value, Schedule):
        return value
    fields = _parse_schedule_fields(value)
    if fields is not None:
        return Schedule(**fields)
    try:
        return TypeAdapter(NonNegative).validate_python(value)
    except ValidationError:
        example = '{"start": 3e-4, "end": 0, "steps": 1_000_000}'
        raise ValueError(f"should be a number ≥ 0, or a schedule such as {example}") from None


NUMBER_OR_SCHEDULE = PlainValidator(_parse_number_or_schedule)
# The user sets a float or a `Schedule`. Inside `Algorithm.update` the field has the current value.
Scheduled = Annotated[Any, NUMBER_OR_SCHEDULE]


def with_schedule_lengths(
    settings_class: type[Settings], config: Mapping[str, Any], steps: int
) -> dict[str, Any]:
    """Return `config` with `steps` as the duration of each schedule that specifies none.

    `settings_class` determines which keys accept a schedule.
    """
    completed = dict(config)
    for key, value in config.items():
        field = settings_class.model_fields.get(key)
        if field is None or NUMBER_OR_SCHEDULE not in field.metadata:
            continue
        schedule = _parse_schedule_fields(value)
        if schedule is not None:
            completed[key] = {"steps": steps} | schedule
    return completed
