"""One module for each stage. Each does only what is not yet done, and checks what it reuses."""
