"""What is known of a DeepZoom slide without decoding it: its tiles' layout, files and scale."""
