"""What became of each delivery."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field

from lifecycle_pipeline.model.errors import InputError, LifecycleError
from lifecycle_pipeline.model.sizes import counted, listed_causes


@dataclass(frozen=True)
class Report:
    """`rows` and `rejected` count what this delivery added, so both are 0 for a repeat."""

    source: str
    batch: int | None = None  # for a repeat, the batch that it repeats
    rows: int = 0
    rejected: int = 0
    repeat: bool = False
    skipped: int = 0
    replacing: int = 0
    causes: Mapping[str, int] = field(default_factory=dict)
    notes: tuple[str, ...] = ()
    dry_run: bool = False
    refusal: LifecycleError | None = None
    left_out: int = 0  # those of the skipped rows that input.where does not take

    @property
    def headline(self) -> str:
        """Without the rows that a refusal quotes on its later lines."""
        return str(self).splitlines()[0]

    def __str__(self) -> str:
        if self.refusal:
            return f"{self.source} was refused. {self.refusal.problem}"
        if self.repeat:
            return f"{self.source} was already collected, as batch {self.batch}. This repeat is not counted again."
        was = "would be" if self.dry_run else "was" if self.rows == 1 else "were"
        said = [f"{counted(self.rows, 'row')} {was} accepted{f' as batch {self.batch}' if self.batch else ''}."]
        if self.left_out:
            said.append(f"Skipped by input.where: {self.left_out:,}.")
        if self.skipped > self.left_out:
            said.append(f"Skipped as collected before: {self.skipped - self.left_out:,}.")
        if self.replacing:
            said.append(f"Replacing collected rows: {self.replacing:,}.")
        if self.rejected:
            said.append(f"{self.rejected:,} rejected: {listed_causes(self.causes)}.")
        return f"{self.source}: {' '.join((*said, *self.notes))}"


class BatchesRefusedError(InputError):
    """Some deliveries were refused. `reports` tells of all, the accepted ones too."""

    def __init__(self, reports: Sequence[Report]) -> None:
        refusals = [report.refusal for report in reports if report.refusal]
        lines = [str(report) for report in reports if report.refusal]
        advice = {refusal.advice: refusal.next_steps for refusal in refusals}
        more = [f"… and {len(lines) - 20:,} more."] if len(lines) > 20 else []
        accepted = sum(1 for report in reports if report.batch and not report.repeat)
        super().__init__(
            "\n".join(lines[:20] + more),
            tuple(part for each in list(advice.values())[:5] for part in (*each, " ")),
            changed=f"Nothing of that was kept. Accepted besides: {counted(accepted, 'batch')}."
            if accepted
            else "Nothing was changed.",
        )
        self.reports = list(reports)
        self.without_examples = "\n".join([report.headline for report in reports if report.refusal][:20] + more)
