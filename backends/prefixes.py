"""How much of their start two texts share."""


def shared_start(first: str, second: str) -> int:
    """By halving, which compares whole slices at a time: a prompt can be megabytes long."""
    low, high = 0, min(len(first), len(second))
    while low < high:
        middle = (low + high + 1) // 2
        low, high = (middle, high) if first[low:middle] == second[low:middle] else (low, middle - 1)
    return low
