"""The reader's own work: diagnoses, outlines, rulers, cases, sign-out and comparing readers."""
