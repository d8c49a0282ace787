"""How the default network learns."""
