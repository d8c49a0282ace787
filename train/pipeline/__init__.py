"""The training pipeline, which the commands, the viewer, the comparison and the demo all use.

Its steps, in order:

- `cohort.splitting`: divide the patients into train, validation, calibration and test.
- `tune`: optionally, fine-tune the encoder on the training split.
- `extract`: encode or import each slide's features.
- `fit`: train the network and its temperature.
- `calibrate`: set the conformal thresholds.
- `evaluate`: measure the model on test slides.

`run` chains them through the files of one folder. `first_look` and `recalibration` are two shorter
chains.
"""
