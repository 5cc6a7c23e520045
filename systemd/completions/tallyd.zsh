#compdef tallyd
# The binary writes the script, so that it always fits the installed version.
eval "$(tallyd completions zsh)"
_tallyd "$@"
