"""What the files of earlier releases need in order to open and to give the same answers."""
