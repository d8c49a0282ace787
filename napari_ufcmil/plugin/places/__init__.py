"""The places to check, the tour through them, and the trail of where the reader has been."""
