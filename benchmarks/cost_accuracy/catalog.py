"""The models beyond the zoo. Their weights are random, which does not change their speed."""

# The cost model was developed while looking at the zoo and at these.
TUNED = ("mobilenet-v3-small", "inception-v3", "unet", "keras-transformer", "mlp", "hf-bert-mini")
# These were timed only after the model was fixed.
HELD_OUT = (
    "vgg16-features",
    "densenet-121",
    "xception",
    "efficientnet-v2-b0",
    "cifar-cnn",
    "text-cnn",
    "bilstm",
    "hf-gpt2",
    "hf-vit",
    "hf-albert",
    "hf-swin",
    "hf-segformer",
    "hf-whisper",
)
