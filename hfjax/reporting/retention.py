"""The old classes' scores before and after teaching or fine-tuning."""

from hfjax.evaluation.records import ProtocolRetention, Retention, TeachingReport
from hfjax.reporting.tables import Rows, render_table
from hfjax.reporting.text import escape_control_characters

_MAX_PRINTED_PROTOCOLS = 5


def format_retention_table(retention: Retention, max_protocol_count: int | None = None) -> Rows:
    """Return a row for all old protocols together, and then those that got worse, worst first.

    Every collision is listed, whatever `max_protocol_count` is.
    """

    def format_row(name: str, scores: Retention | ProtocolRetention) -> tuple[str, ...]:
        before, after = scores["accuracy_before"], scores["accuracy_after"]
        return name, f"{scores['windows']:,}", f"{before:.1%}", f"{after:.1%}"

    by_protocol = retention["by_protocol"]
    changes = {name: x["accuracy_after"] - x["accuracy_before"] for name, x in by_protocol.items()}
    worse = sorted((name for name in changes if changes[name] < 0), key=changes.__getitem__)
    listed = dict.fromkeys([*worse[:max_protocol_count], *retention["collisions"]])
    return [
        ("Old protocols", "Windows", "Before", "After", "Most often lost to"),
        (*format_row(f"All {len(by_protocol)}", retention), ""),
        *(
            (*format_row(name, by_protocol[name]), by_protocol[name]["lost_to"] or "")
            for name in listed
        ),
    ]


def render_retention(retention: Retention) -> str:
    """Return the table that `teach` and a fine-tuning `train` print, and the collisions."""
    table = render_table(format_retention_table(retention, _MAX_PRINTED_PROTOCOLS))
    pairs = [f"{new} with {old}" for old, new in retention["collisions"].items()]
    return f"{table}\n\n" + escape_control_characters(f"Collisions: {', '.join(pairs) or 'none'}")


def render_teaching_report(report: TeachingReport) -> str:
    """Return what `teach` prints."""
    before = ", ".join(f"{name} {x:.0%}" for name, x in report["predicted_before"].items())
    lines = [
        f"{report['name']}: {report['recall']:.0%} of its retuned, faded and noisy copies are "
        "recognised.",
        f"The model called them: {before or 'many protocols'}.",
    ]
    summary = "\n".join(map(escape_control_characters, lines))
    return f"{summary}\n\n{render_retention(report['retention'])}"
