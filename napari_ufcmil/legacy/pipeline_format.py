"""The `Pipeline` settings that the first release did not store, with the values that it used.

Model, cohort and feature files all hold a pipeline, so their migrations share these values.
"""

FIRST_RELEASE_PIPELINE = {
    "tiling": {"detection": 1, "reading": 1},
    "encoder": {"tuned": False},
    "weight_bits": 8,
}
