"""Formatting times, and making users' text safe to display. This module has no heavy imports."""


def escape_control_characters(text: str) -> str:
    """Return `text` with unprintable characters as escapes, so that it cannot drive a terminal."""
    if text.isprintable():
        return text
    return "".join(char if char.isprintable() else ascii(char)[1:-1] for char in text)


def format_time(seconds: float) -> str:
    """Return `seconds` as m:ss.ss, or h:mm:ss.ss from an hour."""
    minutes, hundredths = divmod(round(100 * seconds), 6000)
    hours, minutes = divmod(minutes, 60)
    return (f"{hours}:{minutes:02}" if hours else str(minutes)) + f":{hundredths / 100:05.2f}"
