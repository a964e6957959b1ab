"""Finds the formula behind a schedule's values, in time that is linear in their number.

From the left, it takes the shape that reaches furthest within float32's rounding, then rounds that shape's
numbers to the fewest digits that still fit.
"""

import contextlib
from collections.abc import Iterator
from dataclasses import replace

import numpy as np

from optconform.reference.schedules import PHASES

from .curves import FLOAT32_ERROR, Cycle, FittedCurve, Numbers, Piece, allowance, evaluate
from .estimates import estimate, refine

MOST_PIECES = 32
_FLOAT64_ERROR = 1e-10
"""Of the peak: what float64 accumulates in a scheduler that derives each rate from the one before."""


def fit(steps: np.ndarray, values: np.ndarray, count: int, epoch: int = 1) -> FittedCurve:
    """A curve over `count` steps through `values`, which are known at `steps`."""
    complete = len(steps) == count
    unit = _unit(values, epoch) if complete else 1
    tolerance = allowance(steps, values)[::unit]
    t, v, last = steps[::unit] // unit, values[::unit], (count - 1) // unit
    for cycle in [*(_cycles(v, tolerance) if complete else ()), None]:
        first = slice(cycle.start + cycle.period if cycle else None)
        with np.errstate(all="ignore"):
            pieces = _PieceSearch(t[first], v[first], tolerance[first], epoch if unit == 1 else 1).pieces()
        curve = FittedCurve(min(last, int(t[-1] + np.diff(t).max(initial=1)) - 1), unit, pieces, cycle)
        if pieces and (np.abs(curve(t * unit) - v) <= tolerance).all():
            return curve
    every = np.arange(last + 1)
    if np.mean(np.diff(v) == 0) > 0.5:
        return FittedCurve(
            last, unit, table=tuple(v[np.maximum(np.searchsorted(t, every, "right") - 1, 0)].tolist())
        )
    return FittedCurve(last, unit, table=tuple(np.interp(every, t, v).tolist()))


def _unit(values: np.ndarray, epoch: int) -> int:
    """For how many steps in a row a schedule keeps each value."""
    changes = np.flatnonzero(np.diff(values)) + 1
    if not len(changes):
        return 1
    common = int(np.gcd.reduce(changes))
    if epoch > 1 and common % epoch == 0:
        return epoch
    return common if len(changes) > 8 else 1  # a few changes may have a divisor in common by chance


def _cycles(v: np.ndarray, tolerance: np.ndarray) -> Iterator[Cycle]:
    """The ways in which the values repeat at least twice: as they are, or fading."""
    guesses = []
    high = v > v.min() + 0.618 * np.ptp(v)  # a level that no round schedule meets exactly
    if len(rises := np.flatnonzero(high[1:] & ~high[:-1])) > 1:
        guesses.append(Cycle(0, int(rises[-1] - rises[-2])))
    moves = np.flatnonzero(np.diff(v))
    up = np.diff(v)[moves] > 0
    if len(troughs := moves[1:][up[1:] & ~up[:-1]]) > 2:
        first, second = troughs[:2]
        then, now = v[first:second], v[second : 2 * second - first]
        fade, offset = np.polyfit(then, now, 1) if len(now) == len(then) > 2 else (1, 0)
        if 0 < fade < 0.9999:
            floor = offset / (1 - fade) if abs(offset) > tolerance[first] else 0.0
            guesses.append(Cycle(0, len(then), float(f"{fade:.5g}"), float(f"{floor:.3g}")))
    for cycle in guesses:
        expected = cycle.floor + (v[: -cycle.period] - cycle.floor) * cycle.fade
        unlike = np.flatnonzero(np.abs(v[cycle.period :] - expected) > tolerance[cycle.period :])
        start = int(unlike[-1]) + 1 if len(unlike) else 0
        if len(v) - start > 2 * cycle.period:
            yield replace(cycle, start=start)


def shortened(value: float) -> Iterator[float]:
    """0, then `value` rounded to one significant digit, to two, and so on."""
    yield from dict.fromkeys([0.0, *(float(f"{value:.{digits}g}") for digits in range(1, 18))])


class _PieceSearch:
    """Values `v` at the times `t`, each of which a formula may miss by `tolerance`."""

    def __init__(self, t: np.ndarray, v: np.ndarray, tolerance: np.ndarray, epoch: int) -> None:
        self.t, self.v, self.tolerance, self.epoch = t, v, tolerance, epoch
        self.changes = np.flatnonzero(np.diff(v)) + 1

    def pieces(self) -> tuple[Piece, ...]:
        """The pieces that cover all the values, or none if that takes more than `MOST_PIECES`."""
        found: list[Piece] = []
        start = previous = 0
        while start < len(self.t):
            if len(found) == MOST_PIECES:
                return ()
            piece, end = self.longest(start)
            piece, end = self.rounded(piece, start, end)
            found.append(
                replace(piece, start=self.switch_time(found[-1], piece, previous, start) if found else 0)
            )
            previous, start = start, end
        return tuple(found)

    def misses(self, piece: Piece, start: int, end: int | None = None) -> np.ndarray:
        t, v = self.t[start:end], self.v[start:end]
        tolerance = FLOAT32_ERROR * np.abs(v) if piece.shape == "constant" else self.tolerance[start:end]
        return ~(np.abs(piece(t) - v) <= tolerance)

    def first_miss(self, piece: Piece, start: int) -> int:
        """The index of the first value from `start` on that the piece misses."""
        return start + int(np.r_[self.misses(piece, start), True].argmax())

    def sample(self, piece: Piece, start: int, end: int) -> tuple[np.ndarray, np.ndarray]:
        """A few hundred values in the piece's own time. They are denser at the start, where a power bends."""
        spread = np.r_[np.linspace(0, end - start - 1, 257), np.geomspace(1, end - start, 64) - 1]
        chosen = start + np.unique(spread.round().astype(int))
        x, first = np.unique(piece.time(self.t[chosen]), return_index=True)
        return x.astype(float), self.v[chosen[first]]

    def solve(self, piece: Piece, start: int, end: int, frame: Numbers | None = None) -> Piece | None:
        """The piece with numbers that fit these values, if there are any."""
        x, v = self.sample(piece, start, end)
        free = PHASES[piece.shape].free
        if len(x) < 2 * len(free) - 1:
            return None
        with contextlib.suppress(np.linalg.LinAlgError):
            numbers = estimate(piece.shape, x, v, frame or {"origin": x[0], "length": x[-1] - x[0]})
            piece = replace(piece, numbers=refine(piece.shape, numbers, free, x, v))
            near = (
                np.abs(evaluate(piece.shape, piece.numbers, x) - v).max() <= self.tolerance[start:end].max()
            )
            power = piece.numbers.get("power", 2)
            simpler = min(abs(power), abs(power - 1)) < 0.01  # a constant or a line would do
            if near and not simpler and not self.misses(piece, start, end).any():
                return piece
        return None

    def stairs(self, start: int) -> list[tuple[int, int]]:
        """The length and anchor of the stairs that may begin here, after those of a smooth piece."""
        edges = self.t[self.changes[np.searchsorted(self.changes, start, "right") :][:4]]
        widths = set(np.diff(edges).tolist())
        if len(edges) < 4 or len(widths) > 1 or (width := widths.pop()) == 1:
            return [(1, 0)]
        return [(1, 0), (width, int(edges[0]) - width)]

    def longest(self, start: int) -> tuple[Piece, int]:
        """The piece that reaches furthest from here, and where it ends."""
        level = Piece(0, "constant", {"first": float(self.v[start])})
        found, length = [(level, self.first_miss(level, start))], len(self.t) - start
        blanks = [Piece(0, shape, {}, *stairs) for stairs in self.stairs(start) for shape in [*PHASES][1:]]
        while len(found) == 1 and start + length > found[0][1]:
            for blank in blanks:
                end = start + length
                while piece := self.solve(blank, start, end):
                    found.append((piece, further := self.first_miss(piece, start)))
                    if further - start <= 1.01 * (end - start):
                        break
                    end = further
            length = int(length * 0.7)
        # A shape with more numbers can always bend a little further.
        furthest = max(end for _, end in found)
        return next((piece, end) for piece, end in found if end - start >= 0.98 * (furthest - start))

    def frames(self, piece: Piece, start: int, end: int) -> Iterator[Numbers]:
        """The origins and lengths with which a person might have written it."""
        first, last = piece.time(self.t[[start, end - 1]]).tolist()
        origins = [first] if "origin" in PHASES[piece.shape].free else [max(first - 1, 0), first]
        if piece.shape == "exponential":
            origins.insert(0, 0)
        for origin in dict.fromkeys(origins):
            spans = [last + 1 - origin, last - origin, last + 2 - origin]
            lengths = {"linear": spans, "exponential": [1, 100, 1000, 10000, *spans]}.get(piece.shape, [1])
            yield from ({"origin": origin, "length": length} for length in lengths)

    def rounded(self, piece: Piece, start: int, end: int) -> tuple[Piece, int]:
        """The same piece in the fewest digits, and where that ends."""
        # Its last values may belong to the next piece, and fit this one only by chance.
        clear = end - (end - start) // 10
        solved = (self.solve(piece, start, clear, frame) for frame in self.frames(piece, start, end))
        short = [self.shorten(each, start, clear) for each in solved if each] or [piece]
        best = min(short, key=lambda each: sum(map(_digits, each.numbers.values())))
        return best, self.first_miss(best, start)

    def shorten(self, piece: Piece, start: int, end: int) -> Piece:
        x, v = self.sample(piece, start, end)

        def miss(numbers: Numbers) -> float:
            return np.abs(evaluate(piece.shape, numbers, x) - v).max() / (np.abs(v).max() or 1)

        # Where the values are exact to float64, the rounded numbers must stay that exact.
        is_double = miss(piece.numbers) < _FLOAT64_ERROR and (v != v.astype("float32")).any()
        free = PHASES[piece.shape].free
        for index, name in enumerate(free):
            for value in shortened(piece.numbers[name]):
                numbers = refine(piece.shape, {**piece.numbers, name: value}, free[index + 1 :], x, v)
                near = miss(numbers) <= (10 * _FLOAT64_ERROR if is_double else 1e-3)
                if near and not self.misses(replace(piece, numbers=numbers), start, end).any():
                    piece = replace(piece, numbers=numbers)
                    break
        return piece

    def switch_time(self, before: Piece, after: Piece, previous: int, start: int) -> int:
        """The time at which to switch: of those at which both pieces fit, the likeliest choice."""
        shared = int(np.r_[self.misses(after, previous + 1, start)[::-1], True].argmax())
        earliest, latest = int(self.t[start - shared - 1]) + 1, int(self.t[start])
        ends = [after.numbers.get("origin", -1), sum(before.numbers.get(k, 0) for k in ("origin", "length"))]
        units = [10**power for power in range(7, -1, -1)]
        if self.epoch > 1:
            units.insert(0, self.epoch)
        likely = [*ends, *(latest // unit * unit for unit in units)]
        return next(int(t) for t in likely if earliest <= t <= latest and t == int(t))


def _digits(number: float) -> int:
    return len(np.format_float_scientific(abs(number), trim="-").partition("e")[0]) if number else 0
