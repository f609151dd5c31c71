"""How any stage declines a program, so that another can take it."""


class Unsupported(Exception):
    """Why a program, or one loop of it, cannot be traced, solved or compiled in this way."""
