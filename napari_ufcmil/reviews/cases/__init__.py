"""What the reviews of a patient's slides add up to, and how readers and the model compare."""
