"""Hugging Face architectures, built from their configurations."""

from pathlib import Path

import numpy as np
import tensorflow as tf
import transformers

_TOKENS = {"input_ids": (1, 128)}
_PIXELS = {"pixel_values": (1, 3, 224, 224)}


def _widths(hidden: int, layers: int) -> dict[str, int]:
    return {
        "hidden_size": hidden,
        "num_hidden_layers": layers,
        "num_attention_heads": hidden // 64,
        "intermediate_size": 4 * hidden,
    }


_MODELS = {
    "hf-bert-mini": ("BertModel", _widths(256, 4), _TOKENS),
    "hf-bert-tiny": ("BertModel", _widths(128, 4), {"input_ids": (1, 16)}),
    "hf-gpt2": ("GPT2LMHeadModel", {"n_layer": 4, "n_embd": 512, "n_head": 8}, _TOKENS),
    "hf-vit": ("ViTModel", _widths(384, 6), _PIXELS),
    "hf-albert": ("AlbertModel", _widths(768, 4), {"input_ids": (2, 64)}),
    "hf-swin": ("SwinModel", {"depths": [2, 2, 2, 2]}, _PIXELS),
    "hf-segformer": ("SegformerForSemanticSegmentation", {}, _PIXELS),
    "hf-whisper": (
        "WhisperModel",
        {"encoder_layers": 2, "decoder_layers": 2},
        {"input_features": (1, 80, 3000), "decoder_input_ids": (1, 8)},
    ),
    "hf-mobilebert": ("MobileBertModel", {"num_hidden_layers": 8}, {"input_ids": (1, 16)}),
    "hf-electra": ("ElectraModel", {}, {"input_ids": (1, 24)}),
    "hf-roberta": ("RobertaModel", _widths(512, 4), {"input_ids": (2, 256)}),
    "hf-bart": (
        "BartModel",
        {"encoder_layers": 2, "decoder_layers": 2, "vocab_size": 8000},
        {"input_ids": (1, 96), "decoder_input_ids": (1, 48)},
    ),
    "hf-mobilevit": ("MobileViTModel", {}, {"pixel_values": (1, 3, 256, 256)}),
    "hf-regnet": ("RegNetModel", {}, _PIXELS),
    "hf-mpnet": ("MPNetModel", _widths(192, 6), {"input_ids": (1, 20)}),
    "hf-marian": (
        "MarianModel",
        {"d_model": 128, "encoder_layers": 3, "decoder_layers": 3}
        | {"encoder_ffn_dim": 512, "decoder_ffn_dim": 512},
        {"input_ids": (1, 18), "decoder_input_ids": (1, 10)},
    ),
    "hf-deit": ("DeiTModel", _widths(192, 12), _PIXELS),
    "hf-opt": ("OPTModel", {"num_hidden_layers": 3, "vocab_size": 8000}, {"input_ids": (1, 160)}),
    "hf-xlm": ("XLMModel", {"emb_dim": 160, "n_layers": 5, "n_heads": 4}, {"input_ids": (1, 14)}),
    "hf-cvt": ("CvtModel", {"image_size": 224}, _PIXELS),
    "hf-roformer": ("RoFormerModel", _widths(448, 5), {"input_ids": (1, 200)}),
    "hf-t5": ("T5EncoderModel", {"num_layers": 4, "vocab_size": 8000}, {"input_ids": (1, 144)}),
    "hf-layoutlm": ("LayoutLMModel", _widths(128, 6), {"input_ids": (1, 28)}),
    "hf-openai-gpt": (
        "OpenAIGPTModel",
        {"n_embd": 144, "n_layer": 5, "n_head": 4, "vocab_size": 8000},
        {"input_ids": (1, 12)},
    ),
    "hf-data2vec": ("Data2VecVisionModel", _widths(320, 6), _PIXELS),
    "hf-resnet": ("ResNetModel", {"depths": [2, 2, 2, 2]}, _PIXELS),
    "hf-rembert": ("RemBertModel", _widths(576, 4) | {"vocab_size": 8000}, {"input_ids": (2, 80)}),
    "hf-pegasus": (
        "PegasusModel",
        {"d_model": 512, "encoder_layers": 2, "decoder_layers": 2, "vocab_size": 8000},
        {"input_ids": (1, 120), "decoder_input_ids": (1, 40)},
    ),
    "hf-xlnet": (
        "XLNetModel",
        {"d_model": 384, "n_layer": 4, "n_head": 6, "d_inner": 1536},
        {"input_ids": (2, 96)},
    ),
}


def export(name: str, path: Path) -> dict[str, np.ndarray]:
    architecture, options, shapes = _MODELS[name]
    model_class = getattr(transformers, f"TF{architecture}")
    model = model_class(model_class.config_class(**options))
    random = np.random.default_rng(0)
    feeds = {
        key: random.uniform(0, 9, shape).astype(np.int32 if key.endswith("ids") else np.float32)
        for key, shape in shapes.items()
    }
    specs = {key: tf.TensorSpec((None, *a.shape[1:]), a.dtype, key) for key, a in feeds.items()}
    module = tf.Module()
    module.serve = tf.function(lambda inputs: {"y": model(**inputs)[0]}, input_signature=[specs])
    signature = module.serve.get_concrete_function()
    module.weights = list(model.weights)
    tf.saved_model.save(module, str(path), signatures=signature)
    return feeds
