"""Lengths, areas and magnifications as a pathologist writes them."""

# By the usual convention, a 10x objective gives 1 µm per pixel.
POWER_AT_1_MPP = 10


def power(mpp: float) -> str:
    value = POWER_AT_1_MPP / mpp
    return f"{value:.2g}x" if value < 10 else f"{value:.0f}x"


def length(microns: float) -> str:
    """Write a length to the µm, so that rounding hides nothing near 0.2 mm or 2 mm."""
    if microns < 10:
        return f"{microns:.1f} µm"
    return f"{microns:.0f} µm" if microns < 999.5 else f"{microns / 1000:.3f} mm"


def score(value: float) -> str:
    """Write a probability, but never as 0.00 or 1.00, which would read as certainty."""
    if 0.01 <= value <= 0.99:
        return f"{value:.2f}"
    return "<0.01" if value < 0.01 else ">0.99"


def area(mm2: float) -> str:
    return f"{mm2:.2g} mm²" if mm2 < 10 else f"{mm2:.0f} mm²"
