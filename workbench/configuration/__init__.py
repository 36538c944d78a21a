"""Reading settings as people write them, in a file or in variables. `workbench.settings` says which there are.

A value stays text until its setting's type says what it is, and nothing that was written is dropped in silence.
"""
