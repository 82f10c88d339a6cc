"""A sentence encoder in ONNX. This needs the `semantic` extra, and is imported only once that is turned on."""

import atexit
import os
import threading
from functools import cache
from pathlib import Path
from typing import TypeAlias

import numpy
from numpy.typing import NDArray

Vectors: TypeAlias = NDArray[numpy.float32]

_TOKENIZER_FILE = "tokenizer.json"
_MODEL_FILE = "onnx/model_quantized.onnx"
_TOKENS = 256

# The runtime aborts the process if Python shuts down while another thread is inside it.
_runtime_lock = threading.Lock()
atexit.register(_runtime_lock.acquire, timeout=1.5)

# Both libraries would otherwise report on their use to their makers. They read these when they are imported.
os.environ.update(ORT_DISABLE_TELEMETRY="1", HF_HUB_DISABLE_TELEMETRY="1")


class Encoder:
    def __init__(self, tokenizer_file: str, model_file: str) -> None:
        with _runtime_lock:
            import onnxruntime
            from tokenizers import Tokenizer, Truncation

            tokenizer = Tokenizer.from_file(tokenizer_file)
            tokenizer.padding = None
            tokenizer.truncation = Truncation(max_length=_TOKENS)
            self._tokenizer = tokenizer.compile()
            options = onnxruntime.SessionOptions()
            # Further threads would spin while they wait, in a process that is nearly always idle.
            options.intra_op_num_threads = 1
            self._session = onnxruntime.InferenceSession(model_file, options, providers=["CPUExecutionProvider"])

    def encode(self, text: str) -> Vectors:
        """Return the mean of the vectors of the text's tokens, scaled to length 1."""
        with _runtime_lock:
            tokens = numpy.array([self._tokenizer.encode(text).ids], dtype=numpy.int64)
            inputs = {
                "input_ids": tokens,
                "attention_mask": numpy.ones_like(tokens),
                "token_type_ids": numpy.zeros_like(tokens),
            }
            model_inputs = {node.name: inputs[node.name] for node in self._session.get_inputs()}
            states = self._session.run(None, model_inputs)
        mean: Vectors = states[0][0].mean(axis=0)
        return mean / numpy.linalg.norm(mean)

    def cosines(self, text: str, rows: Vectors) -> Vectors:
        # The `@` operator would wake a pool of threads, which takes longer than this product does.
        products: Vectors = numpy.einsum("ij,j->i", rows, self.encode(text))
        return products


@cache
def load(model: str) -> Encoder:
    """Load a model from a folder, or by its name on the Hugging Face Hub, which is asked only for uncached files."""
    return Encoder(_locate(model, _TOKENIZER_FILE), _locate(model, _MODEL_FILE))


def _locate(model: str, name: str) -> str:
    if model.startswith(("/", "~")):
        return str(Path(model, name).expanduser())
    from huggingface_hub import hf_hub_download, try_to_load_from_cache

    cached = try_to_load_from_cache(model, name)
    return cached if isinstance(cached, str) else hf_hub_download(model, name, token=False)
