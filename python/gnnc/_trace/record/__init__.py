"""What a trace writes down: its operations, their axes, and the finished program."""
