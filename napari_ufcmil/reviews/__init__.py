"""Readers' reviews of slides and cases: their content, storage, agreement and audit."""
