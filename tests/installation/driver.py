"""A stand-in for nvidia-smi."""


def write_program(path, text):
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_text(f"#!/bin/sh\n{text}\n")
    path.chmod(0o755)


def write_driver(folder, version, capabilities):
    """A capability of None is that of a driver which does not know the field."""
    cards = "".join(f"Card {index}, {version}\\n" for index in range(len(capabilities)))
    known = "exit 2" if None in capabilities else "printf '%s\\n' " + " ".join(capabilities)
    answer = f"case $1 in *compute_cap) {known};; *) printf '{cards}';; esac"
    write_program(folder / "nvidia-smi", answer if capabilities else "echo No devices; exit 6")
