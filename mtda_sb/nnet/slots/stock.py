"""SpeechBrain's own modules in our slots: `Fbank` as the features, `LoRA` as the adapter, and its RNNs as the head."""

from functools import partial
from typing import Any

import torch
from torch import Tensor, nn
from torch.nn import functional as F

from mtda_sb.nnet.adapters import Adapter
from mtda_sb.nnet.features import scale_to_own_range
from mtda_sb.nnet.head import PoolingHead
from mtda_sb.nnet.slots.filling import Factory, fill, refuse_fixed


class StockFeatures(nn.Module):
    """Fbank centres frame i on sample i * hop, and we on the middle of that hop. So the audio moves by half a hop."""

    def __init__(self, fbank: Factory, sample_rate: int, hop: int, bands: int) -> None:
        super().__init__()
        sizes = {"sample_rate": sample_rate, "hop_length": 1000 * hop / sample_rate, "n_mels": bands}
        refuse_fixed(fbank, sizes)
        if changing := [
            key for key in ("deltas", "context", "requires_grad") if getattr(fbank, "keywords", {}).get(key)
        ]:
            raise ValueError(
                f"the features slot needs fixed features with one value per band, so Fbank cannot have {changing[0]}"
            )
        self.fbank, self.hop = fbank(**sizes), hop

    def forward(self, wav: Tensor) -> Tensor:
        moved = F.pad(wav, (-(self.hop // 2), self.hop // 2))
        return self.fbank(moved)[:, : wav.shape[1] // self.hop]

    def scale(self, decibels: Tensor) -> Tensor:
        return scale_to_own_range(decibels)


class _Nothing(nn.Module):
    """Stands in for the layer that LoRA wraps, because student and teacher share the real one."""

    def __init__(self, inputs: int, outputs: int) -> None:
        super().__init__()
        self.weight = torch.empty(1).expand(outputs, inputs)  # only its shape is read

    def forward(self, x: Tensor) -> float:
        return 0.0


class StockLoRA(Adapter):
    """A low-rank update of the attention's queries, keys and values."""

    def __init__(self, lora: Factory, width: int) -> None:
        super().__init__()
        self.lora = lora(target_module=_Nothing(width, 3 * width))

    def adapt_qkv(self, x: Tensor, qkv: Tensor) -> Tensor:
        return qkv + self.lora(x)


class StockRecurrentHead(PoolingHead):
    def __init__(self, rnn: Factory, size: int, class_count: int) -> None:
        super().__init__()
        refuse_fixed(rnn, ["input_shape", "input_size"])
        if "hidden_size" not in getattr(rnn, "keywords", {}):
            raise ValueError("an RNN in the head slot needs its size, as in {hidden_size: 64, bidirectional: true}")
        self.rnn = rnn(input_shape=(1, 1, size))
        keywords = getattr(rnn, "keywords", {})
        self.add_classifier(keywords["hidden_size"] * (2 if keywords.get("bidirectional") else 1), class_count)

    def embed(self, x: Tensor) -> Tensor:
        return self.rnn(x)[0]


WRAPPERS: dict[str, tuple[str, Any]] = {
    "speechbrain.lobes.features.Fbank": ("features", StockFeatures),
    "speechbrain.nnet.adapters.LoRA": ("adapter", StockLoRA),
    **{
        f"speechbrain.nnet.RNN.{name}": ("head", StockRecurrentHead)
        for name in ("RNN", "GRU", "LSTM", "LiGRU", "SLiGRU")
    },
}


def fill_slot(slot: str, factory: Factory, **offered: Any) -> Any:
    """`fill`, for our own modules and for SpeechBrain's."""
    return fill(slot, _fitted(slot, factory), **offered)


def _fitted(slot: str, factory: Factory) -> Factory:
    """The factory itself, or for one of SpeechBrain's modules one that makes it fit the slot."""
    target = getattr(factory, "func", factory)
    name = f"{getattr(target, '__module__', '')}.{getattr(target, '__qualname__', '')}"
    if name not in WRAPPERS:
        return factory
    its_slot, wrapper = WRAPPERS[name]
    if slot != its_slot:
        raise ValueError(f"{name} fits the {its_slot} slot, not the {slot} slot")
    return partial(wrapper, factory)
