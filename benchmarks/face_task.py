"""A task for `task.code`: MediaPipe's face detector, judged by the best face as MediaPipe decodes it.

Its boxes come with keypoints, so `task=auto` judges them as numbers. That counts every anchor's logit, and some of
the background's are in the minus thousands. The limits on boxes and scores are those of edgeship's own `box_agreement`.
"""

import numpy as np

from edgeship.tasks.base import Figure, Score, Task

# By the number of anchors: the input's side, and each level's cells along a side and anchors in a cell.
LAYOUTS = {896: (128, ((16, 2), (8, 6)))}
FOUND, BLENDED_IOU = 0.5, 0.3
LEAST_IOU, SCORE_GAP, LEAST_AGREEMENT = 0.85, 0.15, 0.85
KEYPOINT_GAP = 0.05  # of the face's width


def anchors(count: int) -> np.ndarray:
    """Their centres, in the input's pixels."""
    side, levels = LAYOUTS[count]
    grids = [(np.indices((n, n))[::-1].reshape(2, -1).T.repeat(each, 0) + 0.5) / n for n, each in levels]
    return side * np.concatenate(grids)


def iou(faces: np.ndarray, face: np.ndarray) -> np.ndarray:
    """A face's rows are its centre, its size and its keypoints."""
    centres, sizes = faces[..., 0, :], faces[..., 1, :]
    ends = np.minimum(centres + sizes / 2, face[0] + face[1] / 2)
    shared = (ends - np.maximum(centres - sizes / 2, face[0] - face[1] / 2)).clip(0).prod(-1)
    return shared / (sizes.prod(-1) + face[1].prod() - shared)


class BestFace(Task):
    def decode(self, outputs):
        logits, offsets = sorted(outputs.values(), key=np.size)
        scores = 1 / (1 + np.exp(-logits.ravel().clip(-50)))
        faces = offsets.reshape(len(scores), -1, 2) + anchors(len(scores))[:, None]
        faces[:, 1] = offsets[0, :, 2:4]
        near = (scores >= min(FOUND, scores.max())) & (iou(faces, faces[scores.argmax()]) > BLENDED_IOU)
        near[scores.argmax()] = True
        return scores.max(), np.average(faces[near], 0, scores[near])

    def compare(self, expected, actual, label):
        """None if neither model finds a face, which proves nothing."""
        (score, face), (our_score, ours) = expected, actual
        if max(score, our_score) < FOUND:
            return None
        points_agree = np.linalg.norm(face[2:] - ours[2:], axis=1).max() <= KEYPOINT_GAP * face[1, 0]
        return bool(abs(score - our_score) <= SCORE_GAP and iou(ours, face) >= LEAST_IOU and points_agree)

    def score(self, evidence):
        faces = evidence.where(lambda tally: tally is not None)
        share = faces.share(float(np.mean(faces.tallies)))
        return Score([Figure("face_agreement", "the share of unchanged faces", share, LEAST_AGREEMENT)])
