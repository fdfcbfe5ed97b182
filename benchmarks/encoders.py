"""A text encoder and a speech encoder through `edgeship run target=onnxruntime`.

The models are Xenova's ONNX exports of all-MiniLM-L6-v2 and of whisper-tiny's encoder, from huggingface.co. MiniLM gets
264 sentences of Python's own help at 32 tokens. Whisper gets --models/speech.wav as 20 clips of 3 s, each padded to its
30 s, of which 10 calibrate. Apart from the gate, the int8 file runs on stock ONNX Runtime: on further sentences, and on
the recording as two unpadded clips. The cosine is that of each token's vector with the source model's.
"""

import json
import re
import tempfile
from collections.abc import Callable
from pathlib import Path
from pydoc_data.topics import topics

import numpy as np
import onnxruntime
from huggingface_hub import hf_hub_download

from measure import arguments, table
from whole_runs import RATE, Feed, recording, run

MINILM, TOKENS = "Xenova/all-MiniLM-L6-v2", 32
WINDOW, HOP, SECONDS = 400, 160, 30
OUTPUT = "last_hidden_state"

Case = tuple[str, Feed, Feed]  # the model's file, the frames of the run, and those of the cosine


def word_pieces(sentence: str, vocabulary: dict[str, int]) -> list[int]:
    """BERT's tokens for plain ASCII: of each word, the longest piece first."""
    pieces = ["[CLS]"]
    for word in re.findall(r"[a-z]+|\S", sentence.lower()):
        while word != "##":
            pieces.append(next(word[:end] for end in range(len(word), 0, -1) if word[:end] in vocabulary))
            word = "##" + word[len(pieces[-1]) :]
    return [vocabulary[piece] for piece in [*pieces, "[SEP]"]]


def minilm(_: Path) -> Case:
    text = " ".join(" ".join(topics.values()).split())
    sentences = dict.fromkeys(re.findall(r"(?<=\. )[A-Z][a-z ,]{30,}\.", text))
    vocabulary = json.loads(Path(hf_hub_download(MINILM, "tokenizer.json")).read_text())["model"]["vocab"]
    tokenised = [word_pieces(sentence, vocabulary) for sentence in sentences]
    ids = np.array([[row + [0] * (TOKENS - len(row))] for row in tokenised if len(row) <= TOKENS])
    feed = {"input_ids": ids, "attention_mask": np.sign(ids), "token_type_ids": np.zeros_like(ids)}
    seen, unseen = ({name: rows[part] for name, rows in feed.items()} for part in (slice(264), slice(264, None)))
    return hf_hub_download(MINILM, "onnx/model.onnx"), seen, unseen


def log_mel(clips: np.ndarray) -> Feed:
    settings = json.loads(Path(hf_hub_download("openai/whisper-tiny", "preprocessor_config.json")).read_text())
    padded = np.pad(clips, [(0, 0), (0, SECONDS * RATE - clips.shape[1])])
    padded = np.pad(padded, [(0, 0), (WINDOW // 2, WINDOW // 2)], "reflect")
    windows = np.lib.stride_tricks.sliding_window_view(padded, WINDOW, axis=1)[:, :-1:HOP]
    power = np.abs(np.fft.rfft(windows * np.hanning(WINDOW + 1)[:-1])) ** 2
    levels = np.log10(np.maximum(np.array(settings["mel_filters"]) @ power.swapaxes(1, 2), 1e-10))
    levels = np.maximum(levels, levels.max((1, 2), keepdims=True) - 8)
    return {"input_features": np.float32(levels[:, None] / 4 + 1)}


def whisper(models: Path) -> Case:
    samples = recording(models)[: 2 * SECONDS * RATE]
    model = hf_hub_download("Xenova/whisper-tiny", "onnx/encoder_model.onnx")
    return model, log_mel(samples.reshape(20, -1)), log_mel(samples.reshape(2, -1))


def vectors(model: Path | str, frames: Feed) -> np.ndarray:
    session = onnxruntime.InferenceSession(model)
    return np.concatenate([session.run([OUTPUT], dict(zip(frames, rows)))[0] for rows in zip(*frames.values())])


def measure(case: Case, folder: Path) -> list[object]:
    model, frames, unseen = case
    np.savez(folder / "frames.npz", **frames)
    shapes = ",".join(f"{name}:{list(rows.shape[1:])}" for name, rows in frames.items())
    settings = [f"model.path={model}", f"model.shape={{{shapes}}}", f"model.outputs=[{OUTPUT}]"]
    done = run(folder, *settings, "frames.path=frames.npz", "target=onnxruntime")
    exact, ours = vectors(model, unseen), vectors(folder / "out/quantized.onnx", unseen)
    cosines = (exact * ours).sum(-1) / np.linalg.norm(exact, axis=-1) / np.linalg.norm(ours, axis=-1)
    cosines = cosines[unseen["attention_mask"][:, 0] > 0] if "attention_mask" in unseen else cosines
    return [done.verdict, done.figures, f"{cosines.mean():.3f}", f"{np.quantile(cosines, 0.01):.3f}", done.cpu_seconds]


CASES: dict[str, Callable[[Path], Case]] = {"minilm": minilm, "whisper": whisper}

if __name__ == "__main__":
    parser = arguments(__doc__)
    parser.add_argument("names", nargs="*", default=list(CASES), help="only these models")
    args, rows = parser.parse_args(), []
    for name in args.names:
        with tempfile.TemporaryDirectory() as folder:
            rows.append([name, *measure(CASES[name](args.models), Path(folder))])
    header = ["Model", "Verdict", "The gate's figures", "Mean cosine", "First percentile", "CPU seconds"]
    table("Text and speech encoders", header, rows)
