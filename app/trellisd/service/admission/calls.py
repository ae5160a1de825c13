"""Whether an HTTP call may run."""

from typing import Any

from trellisd.service.admission.limits import Limits
from trellisd.service.admission.sizes import held_bytes, longest_candidate_id, state_bytes
from trellisd.trellis import Estimate, Form, Settings, estimate

VALUE_WORK = 100  # nanoseconds to write one number of a reply
_VALUE_BYTES = 64  # its memory, as an object and as text
_SEQUENCE_WORK = 20_000  # nanoseconds for each sequence of a batch, however short
_SEQUENCE_BYTES = 1000


def admit(
    limits: Limits, cost: Estimate, settings: Settings | None = None, values: int = 0, text: int = 0
) -> float:
    """The call's work in rough nanoseconds, or `TooLarge`.

    The reply holds `values` numbers beside the generated ones, and `text` bytes of ids.
    """
    tables = held_bytes(settings, cost.states) if settings else 0
    work = cost.work + VALUE_WORK * (values + cost.generated) + text
    memory = cost.memory + _VALUE_BYTES * (values + cost.generated) + text
    limits.check("max_generated_values", cost.generated)
    limits.check("max_states", cost.states)
    limits.check("max_cells", cost.cells)
    limits.check("max_work_seconds", (work - cost.saving) / 1e9)
    limits.check("max_job_bytes", memory + tables)
    return max(work + tables, cost.worst_work / 5)


def admit_decodes(
    limits: Limits, settings: Settings, sequences: list[tuple[Form, Any, Any]]
) -> float:
    """Each sequence is a form, its steps and any times."""
    steps = states = cells = memory = text = 0
    work = worst = saving = 0.0
    for form, data, times in sequences:
        cost, each = estimate(settings, data, form, times), state_bytes(settings)
        each += each * settings.segments
        if settings.n_best > 1:
            each += longest_candidate_id(data) if form == "steps" else 0
            each *= min(settings.n_best, cost.states ** min(cost.steps, 64))
        steps, states, cells = steps + cost.steps, max(states, cost.states), cells + cost.cells
        work, worst = work + cost.work + _SEQUENCE_WORK, worst + cost.worst_work
        memory, text = memory + cost.memory + _SEQUENCE_BYTES, text + each * cost.steps
        saving += cost.saving
    whole = Estimate(steps, states, cells, work, memory, worst, saving=saving)
    return admit(limits, whole, settings, text=text)


def fit_limits(limits: Limits) -> dict[str, Any]:
    """A fit sizes itself once it has read its data, and shrinks its search to these."""
    return {"max_work": limits.max_work_seconds * 1e9, "max_memory": limits.free_job_bytes}
