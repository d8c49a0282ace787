"""Results and reviews as people and other programs get them: words, maps, tables and pages."""
