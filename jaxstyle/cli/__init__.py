"""The commands: flags, progress and messages."""
