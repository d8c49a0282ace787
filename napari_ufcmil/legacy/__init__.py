"""What the models of earlier releases need to give their scores. Nothing here is trained."""
