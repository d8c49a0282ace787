"""What readers said of slides and cases, and how it is kept."""
