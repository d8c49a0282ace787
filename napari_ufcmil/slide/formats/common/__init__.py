"""What several decoders share: absent tiles, padded levels, scenes, channels and colour spaces."""
