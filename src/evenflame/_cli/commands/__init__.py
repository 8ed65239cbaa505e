"""One module for each command, found by its name.

Its docstring is the help text. It defines `add_arguments(parser)`, and `run(arguments)`, which returns the exit
status. Every command is imported to build the help, so each imports what is slow or optional inside `run`.
"""
