"""One file to a command, named for it.

Its docstring is the help. It defines `add_arguments(parser)` and `run(options, progress)`, which prints and may
return `Scores`. Every file is imported for `--help`, so numpy, SimpleITK and torch are imported within `run`.
"""
