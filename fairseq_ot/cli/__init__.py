"""The `fairseq-ot` command: argument parsing and printing only."""
