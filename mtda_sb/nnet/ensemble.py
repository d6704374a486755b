"""Several models as one."""

from collections.abc import Sequence

import torch
from torch import Tensor, nn

from mtda_sb.nnet.head import Prediction
from mtda_sb.nnet.model import DualBranchSED

MEANS = ("mean_score", "mean_logit")


class Ensemble(nn.Module):
    """Combines its members' frame scores. Each class has a rule: one of `MEANS`, or "member_<index>"."""

    choice: Tensor

    def __init__(self, members: Sequence[DualBranchSED], rules: Sequence[str]) -> None:
        super().__init__()
        self.members = nn.ModuleList(members)
        self.rule_names = [*MEANS, *(f"member_{index}" for index in range(len(members)))]
        choice = torch.tensor([[rule == name for rule in rules] for name in self.rule_names])
        if not choice.any(0).all():
            raise ValueError(f"an ensemble's rules are {', '.join(self.rule_names)}")
        self.register_buffer("choice", choice.float(), persistent=False)
        first = members[0]
        self.sample_rate, self.frames, self.frame_samples = first.sample_rate, first.frames, first.frame_samples
        self.window_samples, self.class_count = first.window_samples, first.class_count
        self.window_step = min(member.window_step for member in members)
        self.lowest_sample_rate = max(member.lowest_sample_rate for member in members)

    def every_rule(self, wav: Tensor) -> tuple[Tensor, Tensor]:
        """The logits under each rule, [batch, frames, rules, classes], and the members' joined embeddings."""
        predictions = [member(wav) for member in self.members]
        logits = torch.stack([prediction.logits for prediction in predictions], 2)
        mean_score = (
            logits.sigmoid().mean(2).clamp_min(1e-30).log() - (-logits).sigmoid().mean(2).clamp_min(1e-30).log()
        )
        rules = torch.cat([mean_score[:, :, None], logits.mean(2, keepdim=True), logits], 2)
        return rules, torch.cat([prediction.embeddings for prediction in predictions], -1)

    def forward(self, wav: Tensor) -> Prediction:
        rules, embeddings = self.every_rule(wav)
        logits = (rules * self.choice).sum(2)
        return Prediction(logits, logits.amax(1).sigmoid(), embeddings)
