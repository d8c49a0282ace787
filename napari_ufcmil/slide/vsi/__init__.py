"""The parts of an Olympus VSI slide that fastslide does not give."""
