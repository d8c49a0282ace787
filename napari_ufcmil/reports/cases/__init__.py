"""Reports and tables of cases and reviews, and the signing of a report."""
