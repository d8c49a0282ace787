"""What a slide is stained with, and what its stain shows."""
