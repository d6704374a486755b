# MTDA-HSED (Wang et al., 2024) at full size, on DCASE 2024 Task 4.
#
#   python train.py hparams/mtda.yaml --data_folder DIR
#
# Every other recipe is an overlay on this one. Any key, and any of SpeechBrain's run options, can be
# overridden: --key value.

seed: 1
output_folder: results/mtda

# ---- Inputs
corpus: null                  # a corpus file of your own; it replaces `dataset`
dataset: dcase2024            # a folder under recipes/
data_folder: null             # where the data is; by default data/<dataset>, or beside the corpus file
sounds_folder: null           # for esc10: the isolated sounds, if they are not in data_folder
allow_incomplete_test: false  # score a test set of which recordings are missing
beats_checkpoint: hub         # a file, hub for the Hugging Face copy, or null for random weights
init_from: null               # a finished run whose student and teacher this run starts from
distill_from: null            # a model folder or ensemble whose scores on the training audio are extra targets
trust: false                  # let that model import code from other packages
second_stage: null            # keys that change for a second run, which starts from the first

# ---- Time. The first four may be auto, to be chosen from the training data.
sample_rate: 16000            # the audio is resampled to it; above native_sample_rate, the encoder hears it slowed down
window_seconds: 10.0          # what the model hears at once; rounded up to whole frames
frame_seconds: 0.064          # the resolution of the output; the STFT follows it
frames_per_step: 1            # above 1, the network works at that many frames a step, and its scores are interpolated
window_step: 0.5              # in detection, the share of a window between the starts of two
native_sample_rate: 16000     # the encoder's own, from which auto starts
lowest_sample_rate: 0         # the detector refuses audio below it; 0: from the events' band, if sample_rate is above native

# ---- Sizes. The slots below refer to these, so a size overlay and a system overlay combine.
encoder_layers: null          # null: as in the checkpoint; a smaller number keeps its first blocks
encoder_width: null
encoder_heads: null
train_encoder: false
mel_bands: 128
cnn_width: 128
cnn_bands: 1                  # frequency bands that the CNN's pooling leaves
fusion_width: 256
fusion_heads: 4
meetings: 6                   # how often the branches meet, or a list of [encoder block, CNN block]
late_fusion_width: 128
gru_width: 192
gru_layers: 2
class_count: !PLACEHOLDER     # the trainer fills this in from the training labels

# ---- Optimisation
number_of_epochs: 300
steps_per_epoch: 118
batch_size: 60                # per process; the corpus's per_batch quotas shrink to fit it
rare_class_share: 0.5         # each of a source's N classes is in at least this / N of its windows; 0: draw evenly
lr: 0.001
cnn_lr: null                  # null: lr
adapter_lr: 0.0001
encoder_lr: 0.00001           # only with train_encoder
layer_decay: 1.0              # each encoder block's rate over that of the block above
max_grad_norm: 5.0
grad_accumulation_factor: 1   # batches per optimiser step
optimizer_step_limit: null    # the schedule ends there too
remove_vector_weight_decay: false
opt_class: !name:torch.optim.Adam
  lr: !ref <lr>
  fused: true
schedule: !new:mtda_sb.training.schedules.Schedule
  warmup: 0.166667            # shares of the run: 50 and 100 epochs of 300
  decay_from: 0.333333

# ---- Losses and the mean teacher
frame_loss: !name:mtda_sb.training.losses.frame_cross_entropy  # (logits, targets), one value per element
clip_loss: !name:mtda_sb.training.losses.clip_cross_entropy    # (probabilities, targets), likewise
clip_weight: 1.0              # of the loss on clip tags; the loss on frames has weight 1
consistency_weight: 2.0
distillation_weight: 1.0      # only with distill_from
ema_decay: 0.999              # null: no teacher
interpolation_share: 0.0      # of the steps that use interpolation consistency instead
interpolation_weight: 17.5
freeze_batch_norm: false

# ---- Regularisation
dropout: 0.2
encoder_dropout: 0.0          # a frozen encoder never drops
time_mask_seconds: 1.024      # the longest mask on each stream before late fusion
wav_augment: null             # SpeechBrain's waveform augmenters, if they keep the time axis
mixup: !new:mtda_sb.training.augment.Mixup
  probability: 0.5
  alpha: 0.2
time_shift: null              # mtda_sb.training.augment has a class for each of these
mix_style: null               # on the CNN's input
spec_augment: null            # on the CNN's input
filter_augment: null          # on the CNN's input, drawn for student and teacher separately
encoder_augment: null         # on the encoder's input

# ---- After training
decoder: auto                 # chosen on validation from: auto (all), none, median, adaptive_median, boxes
skip_test: false
report: true

# ---- Hardware
device: null                  # null: a GPU if there is one
precision: fp32               # or bf16, fp16; features, head and losses stay in fp32
eval_precision: fp32          # in validation and the test
micro_batch_size: auto        # windows per forward pass; auto: what fits a GPU, 10 on a CPU; null: the whole batch
checkpoint_activations: false # recompute encoder blocks in the backward pass; a CPU that is short of memory does so anyway
num_workers: 4
distributed_backend: null     # under torchrun; null: nccl on GPUs, gloo on CPUs
encoder_cache: null           # a folder for a frozen encoder's outputs
encoder_cache_gib: 20.0
ckpt_interval_minutes: 15.0   # besides the end of each epoch
ckpt_interval_steps: 0        # if above 0, it replaces the minutes
nonfinite_patience: 3         # steps in a row that may be skipped
noprogressbar: false
track_energy: false           # needs the energy extra

# ---- Slots. The model calls each with the sizes that it needs. null leaves a part out.
features: !name:mtda_sb.nnet.features.LogMel

encoder: !name:mtda_sb.nnet.pretrained.load_beats
  checkpoint: !ref <beats_checkpoint>
  layers: !ref <encoder_layers>
  width: !ref <encoder_width>
  heads: !ref <encoder_heads>
  dropout: !ref <encoder_dropout>

adapter: !name:mtda_sb.nnet.adapters.M3A
  ratios: [4, 0.25]
  activations: [relu, softmax]
  scale: 0.1

cnn: !name:mtda_sb.nnet.cnn.BaselineCNN
  width: !ref <cnn_width>
  keep_bands: !ref <cnn_bands>
  dropout: !ref <dropout>

fusion: !name:mtda_sb.nnet.fusion.DBMF
  size: !ref <fusion_width>
  heads: !ref <fusion_heads>

token_pooling: time           # flat: as the official baseline, which takes the token grid for a sequence
late_fusion: !name:mtda_sb.nnet.fusion.LateFusion
  size: !ref <late_fusion_width>
  dropout: !ref <dropout>
  mask_seconds: !ref <time_mask_seconds>
  pooling: !ref <token_pooling>

output_bias: 0.0              # where the frame logits start
head: !name:mtda_sb.nnet.head.BiGRUHead
  hidden: !ref <gru_width>
  layers: !ref <gru_layers>
  dropout: !ref <dropout>
  bias: !ref <output_bias>

model: !new:mtda_sb.nnet.model.DualBranchSED
  class_count: !ref <class_count>
  sample_rate: !ref <sample_rate>
  window_seconds: !ref <window_seconds>
  frame_seconds: !ref <frame_seconds>
  frames_per_step: !ref <frames_per_step>
  window_step: !ref <window_step>
  lowest_sample_rate: !ref <lowest_sample_rate>
  mel_bands: !ref <mel_bands>
  features: !ref <features>
  encoder: !ref <encoder>
  train_encoder: !ref <train_encoder>
  adapter: !ref <adapter>
  cnn: !ref <cnn>
  fusion: !ref <fusion>
  meetings: !ref <meetings>
  late_fusion: !ref <late_fusion>
  head: !ref <head>

# ---- The experiment
brain: !name:mtda_sb.MeanTeacherBrain
modules:
  model: !ref <model>
epoch_counter: !new:speechbrain.utils.epoch_loop.EpochCounter
  limit: !ref <number_of_epochs>
checkpointer: !new:mtda_sb.training.checkpoints.AtomicCheckpointer
  checkpoints_dir: !ref <output_folder>/checkpoints
train_logger: !new:mtda_sb.training.logs.TrainingLog
  folder: !ref <output_folder>
