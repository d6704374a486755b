"""Brings what earlier releases stored up to the current format. No other code knows an old format.

| Version | What changed |
|---|---|
| 2 | A model holds every argument of its slots. Fingerprints name their values. A run records its training audio.
      An ONNX file holds all that `detect` needs |

tests/stored holds files of each version.
"""

import hashlib
from collections.abc import Iterator, Mapping, Sequence
from contextlib import suppress
from pathlib import Path
from typing import TYPE_CHECKING, Any

import yaml

from mtda_sb.utils.errors import UserError

if TYPE_CHECKING:
    from mtda_sb.data.recordings import Recording, Source

FORMAT_VERSION = 2

# Version 1 stored only the arguments that were given. These were the defaults of the others.
V1_DEFAULTS = """
model.DualBranchSED: {sample_rate: 16000, window_seconds: 10.0, frame_seconds: 0.064, mel_bands: 128, meetings: 6,
  train_encoder: false, lowest_sample_rate: 0, window_step: 0.5, frames_per_step: 1}
features.LogMel: {window_hops: 8, scaling: clip}
adapters.M3A: {ratios: [4, 0.25], activations: [relu, softmax], scale: 0.1}
adapters.AdaptFormer: {hidden: 64, scale: 0.1, dropout: 0.1}
adapters.Mona: {hidden: 64, dropout: 0.1}
cnn.BaselineCNN: {keep_bands: 1, width: 128, multiples: [0.125, 0.25, 0.5, 1, 1, 1, 1], dropout: 0.2,
  pools: [[2, 2], [2, 2], [1, 2], [1, 2], [1, 2], [1, 2], [1, 2]]}
cnn.FDYCNN: {keep_bands: 1, width: 128, multiples: [0.25, 0.5, 1, 2, 2, 2, 2], dropout: 0.2,
  pools: [[2, 2], [2, 2], [1, 2], [1, 2], [1, 2], [1, 2], [1, 2]]}
cnn.VGGSK: {keep_bands: 1, width: 128, multiples: [0.25, 0.5, 1, 1, 1], dropout: 0.2,
  pools: [[2, 2], [2, 2], [1, 2], [1, 4], [1, 4]]}
cnn.ThinCNN: {keep_bands: 1, width: 64, multiples: [0.25, 0.5, 1, 1, 1], dropout: 0.0, max_pool: false,
  pools: [[2, 2], [2, 2], [1, 2], [1, 2], [1, 2]]}
fusion.DBMF: {size: 256, heads: 4, direction: to_cnn, time_aware: false}
fusion.ActNet: {units: 4}
fusion.LateFusion: {size: 128, dropout: 0.2, mask_seconds: 1.024, mask_share: 0.3, pooling: time}
committee.Committee: {width: 128, dropout: 0.2, first_votes: 1.0, channel_dropout: 0.0, context: 0.0}
head.BiGRUHead: {hidden: 192, layers: 2, dropout: 0.2, bias: 0.0}
"""
V1_DEFAULT_SLOTS = {
    "model.DualBranchSED": {
        "features": "features.LogMel",
        "late_fusion": "fusion.LateFusion",
        "head": "head.BiGRUHead",
    },
    "committee.Committee": {"member": "head.BiGRUHead"},
}
# Version 1 drew this share of a DCASE 2024 source for validation. The corpus file now lists the baseline's recordings.
V1_DRAWN_SPLIT = ("maestro", 0.1)
NNET = "mtda_sb.nnet."

# Keys that a complete recipe of an earlier release lacks, with the values that do what that release did.
LATER_RECIPE_KEYS = """
rare_class_share: 0.0
native_sample_rate: 16000
lowest_sample_rate: 0
frames_per_step: 1
grad_accumulation_factor: 1
optimizer_step_limit: null
remove_vector_weight_decay: false
frame_loss: !name:mtda_sb.training.losses.frame_cross_entropy
clip_loss: !name:mtda_sb.training.losses.clip_cross_entropy
wav_augment: null
brain: !name:mtda_sb.MeanTeacherBrain
modules: {model: !ref <model>}
epoch_counter: !new:speechbrain.utils.epoch_loop.EpochCounter {limit: !ref <number_of_epochs>}
checkpointer: !new:mtda_sb.training.checkpoints.AtomicCheckpointer {checkpoints_dir: !ref <output_folder>/checkpoints}
train_logger: !new:mtda_sb.training.logs.TrainingLog {folder: !ref <output_folder>}
"""


def check_version(version: object, path: Path) -> int:
    if not isinstance(version, int) or isinstance(version, bool) or version < 1:
        raise UserError(f"{path} was not written by mtda-sb: it has no format_version.")
    if version > FORMAT_VERSION:
        raise UserError(f"{path} has format {version}, from a later release. Upgrade mtda-sb.")
    return version


def _entries(node: yaml.Node | None) -> dict[str, yaml.Node]:
    return {str(key.value): value for key, value in node.value} if isinstance(node, yaml.MappingNode) else {}


def upgrade_model(node: yaml.Node, version: int) -> None:
    """Change the YAML of a model, or of a whole model file, in place."""
    if version == 1:
        _add_v1_defaults(node, _entries(yaml.compose(V1_DEFAULTS)))


def _add_v1_defaults(node: yaml.Node, defaults: Mapping[str, yaml.Node]) -> None:
    given, name = _entries(node), node.tag.partition(f":{NNET}")[2]
    if isinstance(node, yaml.MappingNode):
        slots = {key: yaml.MappingNode(f"!name:{NNET}{own}", []) for key, own in V1_DEFAULT_SLOTS.get(name, {}).items()}
        lacking = {key: value for key, value in (_entries(defaults.get(name)) | slots).items() if key not in given}
        node.value += [(yaml.ScalarNode("tag:yaml.org,2002:str", key), value) for key, value in lacking.items()]
    for child in node.value if isinstance(node, yaml.SequenceNode) else _entries(node).values():
        _add_v1_defaults(child, defaults)


def upgrade_export(metadata: Mapping[str, Any], path: Path) -> dict[str, Any]:
    """An ONNX file's metadata with every key. Version 1 did not name itself."""
    check_version(metadata.get("format_version", 1), path)
    return {"window_step": 0.5, "lowest_sample_rate": 0, "weights": None, **metadata}


def upgrade_results(results: Mapping[str, Any]) -> dict[str, Any]:
    """Version 1 chose each class's threshold alone, and `tune` repeats a run's own rule."""
    return {"threshold_prior": 0, **results}


def later_recipe_keys() -> dict[str, yaml.Node]:
    return _entries(yaml.compose(LATER_RECIPE_KEYS))


def upgrade_recipe(nodes: dict[str, yaml.Node]) -> None:
    """Add the later keys to a complete recipe, such as a run's hyperparams.yaml, in place."""
    for key, node in later_recipe_keys().items():
        nodes.setdefault(key, node)


def earlier_fingerprints(sources: Sequence["Source"]) -> Iterator[str]:
    """What earlier releases may have stored for these sources, the cheapest to compute first."""
    if not all(recording.known.is_whole for source in sources for recording in source.recordings):
        return
    for decode_again in (False, True):
        digest = hashlib.sha256()
        for source in sources:
            spec = source.spec
            roles = (str(spec), source.kind, spec.domain, spec.per_batch, spec.consistency)
            digest.update(repr((*roles, source.annotated, source.scored)).encode())
            for recording in source.recordings:
                audio = _v1_audio_digest(recording) if decode_again else recording.facts.digest
                events = ", ".join(
                    f"Event(onset={e.onset!r}, offset={e.offset!r}, label={e.label!r}, confidence={e.confidence!r})"
                    for e in sorted(recording.events)
                )
                digest.update(f"({audio!r}, [{events}], {sorted(recording.tags)!r})".encode())
        yield digest.hexdigest()[:16]


def _v1_audio_digest(recording: "Recording") -> str:
    """Version 1 hashed libsndfile's samples, which for a lossy file are not quite FFmpeg's."""
    import soundfile

    digest = hashlib.sha256()
    with suppress(soundfile.LibsndfileError), soundfile.SoundFile(recording.path) as file:
        while len(block := file.read(2**18, dtype="float32", always_2d=True)):
            digest.update((sum(block.T[1:], block[:, 0]) / block.shape[1]).tobytes())
    return digest.hexdigest()[:32]


def froze_the_teachers_weights(checkpoint_meta: Mapping[str, Any], hash_of_teachers: str) -> bool:
    """With `init_from`, version 1 took frozen weights from the teacher. A run that began so has to go on so."""
    return checkpoint_meta["frozen_weights"] == hash_of_teachers
