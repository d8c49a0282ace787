"""From patches to features: encoders, bags and the feature store."""
