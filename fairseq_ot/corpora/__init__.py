"""Text in: readers, downloads, cleaning, subwords and the demo's grammar."""
