"""How long to wait before trying again."""

DELAYS_S = (0.5, 1.0, 2.0, 4.0)


def backoff_s(failures: int) -> float:
    """Return the wait before a retry. It doubles with each earlier failure in a row, up to a limit."""
    return DELAYS_S[min(failures, len(DELAYS_S) - 1)]
