"""Cuts speech.wav into the steps that Silero VAD takes: 512 new samples at 16 kHz, after the 64 before them."""

import numpy as np
from scipy.io import wavfile
from scipy.signal import resample_poly

RATE, NEW, OLD = 16000, 512, 64
HISS = 0.003  # a synthesiser's pauses are perfectly silent, and a microphone's never are

rate, samples = wavfile.read("speech.wav")
sound = resample_poly(samples / 32768, RATE, rate)
sound += np.random.default_rng(0).normal(0, HISS, len(sound))
steps = np.lib.stride_tricks.sliding_window_view(sound, OLD + NEW)[::NEW]
np.save("speech.npy", steps[:, None].astype(np.float32))
