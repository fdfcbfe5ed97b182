"""Embeddings: whether each points where the float model's does, and whether its neighbours stay its neighbours."""

import numpy as np
from PIL import Image

from edgeship.frames.frameset import Feed
from edgeship.tasks.base import Figure, Label, Score, Task
from edgeship.tasks.drawing import grey_map
from edgeship.tasks.evidence import Evidence

NEIGHBOURS = 5  # our nearest must be among so many of the float model's
FEWEST_FRAMES = 30  # among fewer, nearly every frame is a neighbour
GALLERY = 1000  # the frames among which neighbours are sought
MOST_FEATURES = 2048  # of a longer vector, an even sample is kept


class Embedding(Task[np.ndarray, np.ndarray]):
    """A tally is the two vectors."""

    def decode(self, outputs: Feed) -> np.ndarray:
        values = outputs[self.head["outputs"][0]].ravel()
        return values[:: (values.size - 1) // MOST_FEATURES | 1].astype(np.float32)

    def compare(self, expected: np.ndarray, actual: np.ndarray, label: Label | None) -> np.ndarray:
        return np.stack([expected, actual])

    def score(self, evidence: Evidence[np.ndarray]) -> Score:
        """What all frames share is taken away first: it would hide a model that gave every frame one vector."""
        pairs = np.array(evidence.tallies)
        pairs -= pairs[:, 0].mean(0)
        exact, ours = _unit(pairs[:, 0]), _unit(pairs[:, 1])
        cosines = np.where((exact == ours).all(1), 1, (exact * ours).sum(1))
        cosine = evidence.mean(cosines).within(-1, 1)
        figures = [
            Figure("cosine", "the cosine with the float model's vectors", cosine, self.limits.min_cosine, "number")
        ]
        if evidence.independent >= FEWEST_FRAMES:
            kept = evidence.share(_neighbours_kept(exact[:GALLERY], ours[:GALLERY]))
            title = "the share of nearest neighbours that are kept"
            figures.append(Figure("neighbours", title, kept, self.limits.min_neighbours))
        return Score(figures)

    def badness(self, tally: np.ndarray) -> float:
        exact, ours = _unit(tally)
        return float(1 - exact @ ours)

    def difference(self, tally: np.ndarray) -> str:
        return f"The two embeddings have a cosine of {1 - self.badness(tally):.4f}."

    def draw(self, answer: np.ndarray, reference: np.ndarray, picture: Image.Image | None) -> Image.Image | None:
        return grey_map(answer, reference)


def _unit(rows: np.ndarray) -> np.ndarray:
    return rows / np.maximum(np.linalg.norm(rows, axis=1, keepdims=True), 1e-30)


def _neighbours_kept(exact: np.ndarray, ours: np.ndarray) -> float:
    wanted, got = exact @ exact.T, ours @ ours.T
    for similarities in wanted, got:
        np.fill_diagonal(similarities, -np.inf)
    chosen = np.take_along_axis(wanted, got.argmax(1, keepdims=True), 1)
    return float(np.mean((wanted > chosen).sum(1) < NEIGHBOURS))
