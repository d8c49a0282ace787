"""The list of slides: opening them, choosing a model, analysing them and exporting."""
