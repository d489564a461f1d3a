"""Integer arithmetic for shapes."""


def ceil_div(numerator: int, denominator: int) -> int:
    """Return `numerator / denominator` rounded up, exactly."""
    return (numerator + denominator - 1) // denominator


def floor_power_of_two(value: int) -> int:
    """Return the largest power of two that is at most `value`, or 1 if `value` is below 1."""
    return 1 << (max(value, 1).bit_length() - 1)
