"""The helpers that ENAMEL's generators of inputs expect to find, under the names they use."""

import math
import random

__all__ = ["miller_rabin", "rand_parens", "rand_primality", "rand_probably_prime"]

_WITNESSES = (2, 3, 5, 7, 11, 13, 17, 19, 23, 29, 31, 37)
# Euclid's composite, a Carmichael number, the even prime and a cube.
_AWKWARD_NUMBERS = (30031, 561, 2, 125)


def rand_parens(
    size: int, valid: bool = True, par: str = "()", sep: str | None = ""
) -> str | list[str]:
    """About `size` brackets in balanced groups, joined by `sep`; or with one pair reversed."""
    opening, closing = par[0], par[1]
    if not valid:
        left, right = (rand_parens((size - 1) // 2, par=par) for _ in range(2))
        return f"{left}{closing}{opening}{right}"
    groups, group, depth = [], [], 0
    for remaining in range(size + size % 2, 0, -1):
        opens = not depth or (depth < remaining and random.random() < 0.5)
        depth += 1 if opens else -1
        group.append(opening if opens else closing)
        if not depth:
            groups.append("".join(group))
            group = []
    return groups if sep is None else sep.join(groups)


def miller_rabin(n: int, k: int = 0) -> bool:
    """Whether `n` is prime. The fixed witnesses are exact below 10**23, so `k` is not needed."""
    if n < 2 or any(n % each == 0 for each in _WITNESSES):
        return n in _WITNESSES
    twos = ((n - 1) & (1 - n)).bit_length() - 1
    odd = (n - 1) >> twos
    return all(
        pow(base, odd, n) == 1 or any(pow(base, odd << at, n) == n - 1 for at in range(twos))
        for base in _WITNESSES
    )


def rand_probably_prime(lb: int, ub: int | None = None) -> int:
    """A prime in the upper half of 1 to `lb`, or from `lb` to `ub`, widened until it holds one."""
    low, high = (max(lb, 3) // 2, max(lb, 3)) if ub is None else (lb, max(2 * lb, ub, 3))
    while not miller_rabin(drawn := random.randint(low, high)):
        pass
    return drawn


def rand_primality(size: int, lid: int, cid: int) -> int:
    """By the case's number: a prime, a prime's square, or a product of two primes."""
    if lid == 0 and cid < len(_AWKWARD_NUMBERS):
        return _AWKWARD_NUMBERS[cid]
    size = max(size, 4)
    if cid % 3 == 0:
        return rand_probably_prime(size)
    first, second = (rand_probably_prime(math.isqrt(size) + 1) for _ in range(2))
    return first * (first if cid % 3 == 1 else second)
