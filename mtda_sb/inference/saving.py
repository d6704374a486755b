"""Makes a model folder from a network that a user's own script has trained."""

from pathlib import Path
from typing import Any

from mtda_sb.data.summary import summarise
from mtda_sb.decoding.decoder import Decoder
from mtda_sb.evaluation.held_out import HeldOut
from mtda_sb.evaluation.tuning import tune_decoder
from mtda_sb.inference.model_card import model_card
from mtda_sb.inference.model_files import HPARAMS_FILE, WEIGHTS_FILE
from mtda_sb.inference.model_folder import StoredModel, blueprint_of, replacing_model
from mtda_sb.inference.torch_pipeline import torch_pipeline
from mtda_sb.utils.errors import UserError


def save_detector(folder: Path, network: Any, valid: HeldOut, decoder_family: str = "auto") -> Decoder:
    """Choose each class's decoder and threshold on `valid`, and write the folder."""
    if (folder / HPARAMS_FILE).exists() and not (folder / WEIGHTS_FILE).exists():
        raise UserError(
            f"{folder} holds a {HPARAMS_FILE} that is not a model's. Name a new folder, such as {folder}/model."
        )
    if folder.resolve() == Path.cwd():
        raise UserError("A model needs a folder of its own, not the working folder.")
    candidates, device = valid.decoders(decoder_family), str(next(network.parameters()).device)
    pipeline = torch_pipeline(lambda wav: network(wav).frames, network.eval(), device)
    raw = {source: pipeline.score(recordings) for source, recordings in valid.recordings.items()}
    decoder = tune_decoder(candidates, raw, valid.references)
    model = StoredModel(blueprint_of(network), network, decoder)
    results = {"valid": valid.measure(raw, decoder), "data": summarise(valid.corpus)}
    with replacing_model(folder, model, model_card(model, results)):
        return decoder
