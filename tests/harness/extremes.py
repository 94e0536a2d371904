"""Numbers that lie within a schema's bounds, and mostly at their edges."""

from hypothesis import strategies as st

EDGES = [0, 5e-324, 1e-320, 1e-300, 1e-9, 1, 2, 1e9, 1e18, 2**63 - 1, 1.7e308, -1, -1.7e308]


def extreme_numbers(schema, whole=False):
    low, high = schema.get("minimum", -1.7e308), schema.get("maximum", 1.7e308)
    above, below = schema.get("exclusiveMinimum", -1.8e308), schema.get("exclusiveMaximum", 1.8e308)
    candidates = [low, high, *EDGES]
    if whole:
        candidates = [int(number) for number in candidates]
    return st.sampled_from([n for n in candidates if low <= n <= high and above < n < below])
