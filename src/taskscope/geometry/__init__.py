"""Models as points in prediction space. Arrays in, arrays out."""

from taskscope.geometry.embedding import inpca
from taskscope.geometry.geodesics import (
    geodesic,
    mean_trajectory,
    path_length,
    progress,
    trajectory_distance,
)
from taskscope.geometry.pairwise import distances
from taskscope.geometry.tables import ignorance, truth

__all__ = [
    "distances",
    "geodesic",
    "ignorance",
    "inpca",
    "mean_trajectory",
    "path_length",
    "progress",
    "trajectory_distance",
    "truth",
]
