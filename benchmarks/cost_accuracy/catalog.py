"""The models beyond the zoo. Their weights are random, which does not change their speed."""

# The cost model was developed while looking at the zoo and at these.
TUNED = (
    "mobilenet-v3-small",
    "inception-v3",
    "small-unet",
    "keras-transformer",
    "mlp",
    "vgg16-features",
    "densenet-121",
    "xception",
    "efficientnet-v2-b0",
    "cifar-cnn",
    "text-cnn",
    "bilstm",
    "small-gru",
    "conformer",
    "wide-and-deep",
    "hf-bert-mini",
    "hf-bert-tiny",
    "hf-gpt2",
    "hf-vit",
    "hf-albert",
    "hf-swin",
    "hf-segformer",
    "hf-whisper",
)
# No weight was chosen on these two groups. The kinds of probe draw on the advice for conv-lstm,
# tab-transformer, generator and hf-mobilevit.
HELD_OUT_SMALL = (
    "stacked-rnn",
    "attention-tagger",
    "conv-lstm",
    "tab-transformer",
    "deep-fm",
    "wavenet",
    "hf-mobilebert",
    "hf-electra",
)
HELD_OUT_LARGE = (
    "mobilenet-v1",
    "resnet-101-v2",
    "mlp-mixer",
    "generator",
    "hf-roberta",
    "hf-bart",
    "hf-mobilevit",
    "hf-regnet",
)
