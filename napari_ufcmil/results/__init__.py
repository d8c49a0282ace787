"""What a model found on a slide, as numbers, maps, words and files; and its review. No torch."""
