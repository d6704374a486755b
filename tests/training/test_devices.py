"""Without a GPU, meta tensors show what would lie on the wrong device, or be read back from one."""

import pytest
import speechbrain as sb
import torch
from helpers import make_brain
from torch.utils._python_dispatch import TorchDispatchMode
from torch.utils._pytree import tree_leaves

from mtda_sb.utils import devices


class SameDevice(TorchDispatchMode):
    """CUDA's rule, which the meta device does not always enforce. Copies and single numbers may cross."""

    def __torch_dispatch__(self, operator, types, arguments=(), keywords=None):
        tensors = [each for each in tree_leaves((arguments, keywords)) if isinstance(each, torch.Tensor) and each.ndim]
        assert operator == torch.ops.aten.copy_.default or len({each.device for each in tensors}) <= 1, operator
        return operator(*arguments, **keywords or {})


EVERY_AUGMENTATION = [
    f"--{slot}=!new:mtda_sb.training.augment.{value}"
    for slot, value in {
        "mixup": "Mixup {probability: 1}",
        "time_shift": "TimeShift",
        "mix_style": "MixStyle {probability: 1}",
        "spec_augment": "SpecAugment",
        "filter_augment": "FilterAugment",
        "encoder_augment": "FrequencyWarp",
    }.items()
]


@pytest.mark.parametrize(
    ("files", "words"),
    [
        ([], EVERY_AUGMENTATION),
        ([], ["--interpolation_share", 1, "--checkpoint_activations", "--micro_batch_size", 4]),
        *(([system], ["--train_encoder", "false"]) for system in ("baseline", "mona", "dbmf_both_ways", "committee")),
    ],
)
def test_forward_loss_and_backward_stay_on_the_device(corpus, files, words):
    brain, batches = make_brain(corpus, *words, files=files)
    both = torch.nn.ModuleDict(brain.models).to("meta")  # its tensors have no values, so reading one back raises
    brain.device = brain.preparer._device = "meta"
    with SameDevice():
        batch = brain.prepare_batch(batches[0])
        loss = brain.compute_objectives(brain.compute_forward(batch, sb.Stage.TRAIN), batch, sb.Stage.TRAIN)
        loss.backward()
    assert loss.is_meta and all(weight.grad.is_meta for weight in both["student"].parameters() if weight.requires_grad)


def test_the_check_notices_a_tensor_that_was_left_behind():
    with SameDevice(), pytest.raises(AssertionError):
        torch.ones(2, 2, device="meta") @ torch.ones(2, 2)


def test_each_process_takes_its_own_gpu_and_none_takes_mps(monkeypatch):
    monkeypatch.setattr(devices, "check_device", lambda _: None)
    monkeypatch.setattr(torch.backends.mps, "is_available", lambda: True)
    monkeypatch.setattr(torch.cuda, "is_available", lambda: False)
    assert devices.choose_device(None) == "cpu"
    monkeypatch.setattr(torch.cuda, "is_available", lambda: True)
    monkeypatch.setenv("LOCAL_RANK", "3")
    assert [devices.choose_device(each) for each in (None, "cuda", "cuda:1")] == ["cuda:3", "cuda:3", "cuda:1"]
