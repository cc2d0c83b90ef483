"""From bytes to rows. `formats` chooses the reader, and is where a new format is entered."""
