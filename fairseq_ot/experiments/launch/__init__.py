"""Running a `Command`: on which devices, under whose watch, and with what shown meanwhile."""
