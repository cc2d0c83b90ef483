"""Free-running decoding with gradients: the loop, and a stepper for each kind of decoder."""
