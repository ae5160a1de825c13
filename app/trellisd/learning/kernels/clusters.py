"""k-means, which only has to give EM a good start.

Centres are seeded by k-means++ (Arthur and Vassilvitskii, SODA 2007), each far from those before.
Then each point goes to its nearest centre and each centre to the mean of its points, a few times.
"""

import numpy as np

from trellisd.compiled import Ints, Matrix, OutFloats, OutInts, OutMatrix, inline, kernel


def cluster(points: Matrix, count: int, random: np.random.Generator, careful: bool = True) -> Ints:
    """The cluster of each point. Unless `careful`, centres are just k-means++ seeds."""
    size = max(2000, 50 * count)
    sample = points[random.integers(len(points), size=size)] if len(points) > size else points
    centres = np.empty((count, points.shape[1]))
    uniforms = random.random((count, 3 + count.bit_length() if careful else 1))
    _seed(sample, uniforms, np.full(len(sample), np.inf), np.empty(len(sample)), centres)
    nearest = np.empty(len(points), np.int32)
    if careful:
        for _ in range(4):
            _assign(sample, centres, nearest)
            _recentre(sample, nearest, np.zeros(count), centres)
    _assign(points, centres, nearest)
    return nearest


@inline
def _distance(points: Matrix, i: int, others: Matrix, j: int) -> float:
    total = 0.0
    for axis in range(points.shape[1]):
        total += (points[i, axis] - others[j, axis]) ** 2
    return total


@kernel
def _seed(
    points: Matrix, uniforms: Matrix, gaps: OutFloats, reach: OutFloats, centres: OutMatrix
) -> None:
    """Greedy k-means++: of several points drawn by squared distance, take the most useful."""
    for centre in range(len(centres)):
        best, lowest = int(uniforms[0, 0] * len(points)), np.inf
        for uniform in uniforms[centre]:
            if centre == 0:  # any point will do
                break
            pick, left = 0, 0.0
            while pick + 1 < len(points) and reach[pick] <= uniform * reach[-1]:
                pick += 1
            for i in range(len(points)):
                left += min(gaps[i], _distance(points, i, points, pick))
            if left < lowest:
                best, lowest = pick, left
        total = 0.0
        for i in range(len(points)):
            gaps[i] = min(gaps[i], _distance(points, i, points, best))
            total += gaps[i]
            reach[i] = total
        for axis in range(points.shape[1]):
            centres[centre, axis] = points[best, axis]


@kernel
def _assign(points: Matrix, centres: Matrix, nearest: OutInts) -> None:
    for i in range(len(points)):
        best, lowest = 0, np.inf
        for centre in range(len(centres)):
            distance = _distance(points, i, centres, centre)
            if distance < lowest:
                best, lowest = centre, distance
        nearest[i] = best


@kernel
def _recentre(points: Matrix, nearest: Ints, sizes: OutFloats, centres: OutMatrix) -> None:
    for i in range(len(points)):
        centre = nearest[i]
        sizes[centre] += 1
        for axis in range(points.shape[1]):
            centres[centre, axis] += (points[i, axis] - centres[centre, axis]) / sizes[centre]
