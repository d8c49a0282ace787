"""`report.html` of a run or a comparison, with its figures as SVG and its tables as CSV."""
