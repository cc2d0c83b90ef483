"""From text to the model's tokens and back, through `codec.Codec`."""
