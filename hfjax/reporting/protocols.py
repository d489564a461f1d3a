"""The table of protocols, for the terminal and for the manual."""

from collections.abc import Iterable

from hfjax.waveforms.spec import ProtocolSummary


def tabulate_protocols(summaries: Iterable[ProtocolSummary]) -> list[list[str]]:
    """Return a header row, then a row for each protocol."""
    header = ["Protocol", "Family", "Modes", "Conformance", "Recording", "Description"]
    return [header] + [
        [
            summary["protocol"],
            ", ".join(summary["families"]),
            str(len(summary["modes"])),
            summary["conformance"],
            "yes" if summary["real_recording"] else "no",
            summary["description"],
        ]
        for summary in summaries
    ]


def _format_markdown_table(rows: list[list[str]]) -> str:
    lines = ["| " + " | ".join(cell.replace("|", r"\|") for cell in row) + " |" for row in rows]
    return "\n".join([lines[0], "|---" * len(rows[0]) + "|", *lines[1:]])


def format_protocol_tables(summaries: list[ProtocolSummary]) -> str:
    """Return the generated part of docs/protocols.md, as Markdown."""
    overview = tabulate_protocols(summaries)
    details = [["Protocol", "Modes", "Limits", "Source"]]
    for row, summary in zip(overview[1:], summaries, strict=True):
        row[0] = f"`{row[0]}`"
        modes = ", ".join(f"`{mode}`" for mode in summary["modes"])
        details.append([row[0], modes, summary["limits"], summary["source"]])
    mode_count = sum(len(summary["modes"]) for summary in summaries)
    return (
        f"## Overview\n\nThere are {len(summaries)} protocols, with {mode_count} modes.\n\n"
        f"{_format_markdown_table(overview)}\n\n"
        f"## Modes, limits and sources\n\n{_format_markdown_table(details)}\n"
    )
