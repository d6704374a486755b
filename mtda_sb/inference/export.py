"""ONNX export, from waveform to frame scores."""

import json
import logging
import warnings
from pathlib import Path

import torch
from torch import Tensor, nn

from mtda_sb.inference.detector import SoundEventDetector
from mtda_sb.migrations import FORMAT_VERSION
from mtda_sb.nnet.cpu.fast import public_operators
from mtda_sb.utils.errors import UserError
from mtda_sb.utils.files import new_file


class _FrameScores(nn.Module):
    def __init__(self, network: nn.Module) -> None:
        super().__init__()
        self.network = network

    def forward(self, waveform: Tensor) -> Tensor:
        return self.network(waveform).logits.sigmoid()


def export_onnx(detector: SoundEventDetector, path: Path) -> None:
    """`waveform` [batch, window_samples] -> `scores` [batch, frames, classes], before the decoder."""
    try:
        import onnxscript  # noqa: F401
    except ImportError:
        raise UserError("Export needs the onnx extra. In the checkout, run: pip install '.[onnx]'") from None
    network, decoder = detector.mods["model"], detector.decoder
    for name in ("torch.onnx", "onnxscript", "onnx_ir"):
        logging.getLogger(name).setLevel(logging.ERROR)
    with public_operators(), warnings.catch_warnings(action="ignore"):
        try:
            program = torch.onnx.export(
                _FrameScores(network).eval(),
                (torch.zeros(2, network.window_samples, device=detector.device),),
                input_names=["waveform"],
                output_names=["scores"],
                dynamic_shapes=({0: "batch"},),
                dynamo=True,
                verbose=False,
            )
        except torch.onnx.OnnxExporterError as error:
            raise UserError(f"This model has a layer that ONNX cannot hold ({error.__cause__!r:.300}).") from None
    assert program is not None
    for node in program.model.graph.all_nodes():
        node.metadata_props.clear()  # stack traces, with this computer's paths
    metadata = {
        "classes": list(decoder.classes),
        "thresholds": list(decoder.thresholds),
        "decoders": list(decoder.settings),
        "sample_rate": network.sample_rate,
        "window_samples": network.window_samples,
        "frame_seconds": decoder.frame_seconds,
        "window_step": network.window_step,
        "lowest_sample_rate": network.lowest_sample_rate,
        "weights": detector.weights_digest,
        "format_version": FORMAT_VERSION,
    }
    program.model.metadata_props.update({key: json.dumps(value) for key, value in metadata.items()})
    with new_file(path) as partial:
        partial.write_bytes(program.model_proto.SerializeToString())
