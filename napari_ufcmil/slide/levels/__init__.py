"""What all formats share in judging the images of a file: absent tiles, padding and scenes."""
