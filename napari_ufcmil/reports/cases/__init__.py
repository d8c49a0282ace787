"""The report of a case, its sign-out, and the audit's wording."""
