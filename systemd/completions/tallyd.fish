# The binary writes the script, so that it always fits the installed version.
tallyd completions fish | source
