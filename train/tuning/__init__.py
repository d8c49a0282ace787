"""Fine-tuning the encoder: on annotated slides, on slide labels, or on labelled patches."""
