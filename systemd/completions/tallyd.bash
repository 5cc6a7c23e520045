# shellcheck shell=bash
# The binary writes the script, so that it always fits the installed version.
eval "$(tallyd completions bash)"
