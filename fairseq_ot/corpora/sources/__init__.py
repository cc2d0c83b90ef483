"""Where the examples of a split come from. Each origin is a `source.Source`."""
