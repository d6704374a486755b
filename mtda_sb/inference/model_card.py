"""The README.md of a model folder, in the form that the Hugging Face hub shows."""

from collections.abc import Mapping
from typing import Any

from mtda_sb.evaluation.tables import summary_rows
from mtda_sb.inference.model_folder import StoredModel
from mtda_sb.utils.text_tables import markdown_table, markdown_text

UNKNOWN = "not stated; ask whoever made it"
ENCODER_TERMS = {
    "BEATs": "BEATs (Microsoft), MIT",
    "MobileNet": "EfficientAT's or PretrainedSED's MobileNet (Florian Schmid), MIT",
    "Whisper": "Whisper (OpenAI), MIT",
}
HUB_LICENCES = {"mit", "apache-2.0", "cc0-1.0", "cc-by-3.0", "cc-by-nc-3.0"}
HUB_LICENCES |= {f"cc-by{kind}-4.0" for kind in ("", "-sa", "-nc", "-nc-sa", "-nd", "-nc-nd")}
TEMPLATE = """\
---
library_name: speechbrain
{licence_fields}
pipeline_tag: audio-classification
tags: [sound-event-detection, mtda-sb]
---

# Sound event detector

Finds {count} classes of sound, with start and end times. It has {weights:,} weights and was trained with mtda-sb.

```python
from mtda_sb import SoundEventDetector

detector = SoundEventDetector.from_hparams(source="this folder, or its hub ID")
detector.detect_file("recording.wav")
```

## Classes

{classes}

## Training data

{data}

## Scores

{scores}{note}

The checkpoint, the decoders and the thresholds were chosen on the validation sources, so those scores are optimistic.

## Limits

- It knows only these classes, from the recording conditions of its training data.
- Audio is mixed to mono at {rate} Hz. Sound above {nyquist} Hz is not heard.{lowest}
- Times are multiples of {frame:g} s, and the model hears {window:g} s at a time.
- A confidence ranks events within a class. It is not a calibrated probability.

## Licence

The terms of the training data and of any pretrained encoder apply to these weights.

- Training data: {data_terms}
- Encoder: {encoder_terms}
"""


def _encoder_terms(network: Any) -> set[str]:
    models = getattr(network, "members", [network])
    return {ENCODER_TERMS.get(type(each.encoder).__qualname__, UNKNOWN) for each in models if each.encoder is not None}


def _licence_fields(data_terms: str, encoder_terms: set[str]) -> str:
    """The data's licence, if the hub knows it and every encoder's terms allow it."""
    if data_terms.lower() in HUB_LICENCES and UNKNOWN not in encoder_terms:
        return f"license: {data_terms.lower()}"
    return "license: other\nlicense_name: terms-of-the-data-and-the-encoder\nlicense_link: README.md#licence"


def model_card(model: StoredModel, results: Mapping[str, Any]) -> str:
    decoder, network = model.decoder, model.network
    settings = [
        ", ".join(f"{key} {value}" for key, value in each.items()).removeprefix("kind ") for each in decoder.settings
    ]
    columns = ["kind", "domain", "recordings", "hours", "events"]
    data_terms, encoder_terms = results["data"].get("licence", UNKNOWN), _encoder_terms(network)
    note = results["data"].get("note")
    return TEMPLATE.format(
        licence_fields=_licence_fields(data_terms, encoder_terms),
        data_terms=markdown_text(data_terms),
        encoder_terms="; ".join(sorted(encoder_terms)) or "none",
        note=f"\n\n{markdown_text(note)}" if note else "",
        count=len(decoder.classes),
        weights=sum(parameter.numel() for parameter in network.parameters()),
        classes=markdown_table(
            ["class", "decoder", "threshold"], list(zip(decoder.classes, settings, decoder.thresholds, strict=True))
        ),
        data=markdown_table(
            ["source", *columns], [[name, *map(facts.get, columns)] for name, facts in results["data"]["train"].items()]
        ),
        scores=markdown_table(*summary_rows(results)) if "valid" in results else "Not measured yet.",
        rate=network.sample_rate,
        nyquist=network.sample_rate // 2,
        lowest=f" Audio at under {network.lowest_sample_rate} Hz is refused." if network.lowest_sample_rate else "",
        frame=decoder.frame_seconds,
        window=network.window_samples / network.sample_rate,
    )
