"""Keras 3 models whose kernels take microseconds, so that dispatch is much of their time."""

import keras
from keras import layers, ops


def stack(shape: tuple[int, ...], *layers_: keras.Layer, dtype: str = "float32") -> keras.Model:
    return keras.Sequential([keras.Input(shape, dtype=dtype), *layers_])


def _columns(prefix: str, count: int, dtype: str) -> dict[str, keras.KerasTensor]:
    names = [f"{prefix}{index}" for index in range(count)]
    return {name: keras.Input((1,), dtype=dtype, name=name) for name in names}


def _feed_forward(x: keras.KerasTensor, activation: str) -> keras.KerasTensor:
    width = x.shape[-1]
    return layers.Dense(width)(layers.Dense(4 * width, activation)(layers.LayerNormalization()(x)))


def _bilstm() -> keras.Model:
    first = layers.Bidirectional(layers.LSTM(128, return_sequences=True))
    return stack((100, 64), first, layers.Bidirectional(layers.LSTM(64)), layers.Dense(2))


def _conformer() -> keras.Model:
    frames = keras.Input((50, 80))
    x = layers.Dense(144)(frames)
    for _ in range(6):
        x = x + 0.5 * _feed_forward(x, "swish")
        y = layers.LayerNormalization()(x)
        x = x + layers.MultiHeadAttention(4, 36)(y, y)
        value, gate = ops.split(layers.Conv1D(288, 1)(layers.LayerNormalization()(x)), 2, -1)
        y = value * ops.sigmoid(gate)
        y = layers.BatchNormalization()(layers.DepthwiseConv1D(15, padding="same")(y))
        x = x + layers.Conv1D(144, 1)(ops.swish(y))
        x = layers.LayerNormalization()(x + 0.5 * _feed_forward(x, "swish"))
    return keras.Model(frames, layers.Dense(64)(x))


def _wide_and_deep() -> keras.Model:
    numbers, ids = _columns("number", 6, "float32"), _columns("id", 10, "int32")
    looked_up = [layers.Flatten()(layers.Embedding(1000, 8)(x)) for x in ids.values()]
    deep = wide = layers.Concatenate()([*numbers.values(), *looked_up])
    for width in (256, 128, 64):
        deep = layers.Dense(width, "relu")(deep)
    return keras.Model(numbers | ids, ops.sigmoid(layers.Dense(1)(deep) + layers.Dense(1)(wide)))


def _stacked_rnn() -> keras.Model:
    first = [layers.SimpleRNN(96, return_sequences=True), layers.LSTM(48, return_sequences=True)]
    return stack((150, 20), *first, layers.GRU(48), layers.Dense(5, "softmax"))


def _attention_tagger() -> keras.Model:
    tokens = keras.Input((40,), dtype="int32")
    x = layers.Embedding(8000, 100, mask_zero=True)(tokens)
    x = layers.Bidirectional(layers.GRU(160, return_sequences=True))(x)
    x = layers.Concatenate()([x, layers.Attention()([x, x])])
    return keras.Model(tokens, layers.Dense(17, "softmax")(x))


def _conv_lstm() -> keras.Model:
    recurrent = layers.ConvLSTM2D(8, 3, padding="same")
    return stack((20, 12, 12, 2), recurrent, layers.Flatten(), layers.Dense(4))


def _tab_transformer() -> keras.Model:
    ids = _columns("id", 14, "int32")
    x = layers.Concatenate(1)([layers.Embedding(200, 32)(column) for column in ids.values()])
    for _ in range(4):
        x = layers.LayerNormalization()(x + layers.MultiHeadAttention(4, 8)(x, x))
        x = x + _feed_forward(x, "gelu")
    return keras.Model(ids, layers.Dense(1, "sigmoid")(layers.Flatten()(x)))


def _deep_fm() -> keras.Model:
    ids = _columns("id", 50, "int64")
    linear = layers.Add()([layers.Embedding(500, 1)(x) for x in ids.values()])
    factors = layers.Concatenate(1)([layers.Embedding(500, 12)(x) for x in ids.values()])
    pairs = ops.square(ops.sum(factors, 1)) - ops.sum(ops.square(factors), 1)
    deep = layers.Flatten()(factors)
    for _ in range(3):
        deep = layers.ReLU()(layers.BatchNormalization()(layers.Dense(200)(deep)))
    score = linear[:, 0] + 0.5 * ops.sum(pairs, 1, keepdims=True) + layers.Dense(1)(deep)
    return keras.Model(ids, ops.sigmoid(score))


def _wavenet() -> keras.Model:
    sound = keras.Input((128, 1))
    x, skips = layers.Conv1D(24, 1)(sound), []
    for rate in (1, 2, 4, 8, 16) * 3:
        value, gate = (
            layers.Conv1D(24, 2, padding="causal", dilation_rate=rate, activation=activation)(x)
            for activation in ("tanh", "sigmoid")
        )
        skips.append(layers.Conv1D(24, 1)(value * gate))
        x = x + skips[-1]
    return keras.Model(sound, layers.Conv1D(16, 1)(ops.relu(layers.Add()(skips))))


def _seq2seq() -> keras.Model:
    tokens = {name: keras.Input((24,), dtype="int32", name=name) for name in ("source", "target")}
    source, target = (layers.Embedding(3000, 64)(x) for x in tokens.values())
    memory, *state = layers.LSTM(112, return_sequences=True, return_state=True)(source)
    x = layers.LSTM(112, return_sequences=True)(target, initial_state=state)
    x = layers.Concatenate()([x, layers.AdditiveAttention()([x, memory])])
    return keras.Model(tokens, layers.Dense(3000)(layers.Dense(112, "tanh")(x)))


def _crnn() -> keras.Model:
    body = []
    for width in (16, 32):
        body += [layers.Conv2D(width, 3, padding="same", activation="relu"), layers.MaxPool2D()]
    body += [layers.Reshape((50, 8 * 32)), layers.Dense(64, "relu")]
    body += [layers.Bidirectional(layers.LSTM(n, return_sequences=True)) for n in (72, 40)]
    return stack((200, 32, 1), *body, layers.Dense(30, "softmax"))


def _deep_and_cross() -> keras.Model:
    numbers, ids = _columns("number", 13, "float32"), _columns("id", 20, "int32")
    parts = [ops.log1p(x) for x in numbers.values()]
    parts += [layers.Embedding(2000, 6)(x)[:, 0] for x in ids.values()]
    first = crossed = deep = layers.Concatenate()(parts)
    for _ in range(4):
        crossed = first * layers.Dense(first.shape[-1])(crossed) + crossed
        deep = layers.Dense(160, "relu")(deep)
    return keras.Model(numbers | ids, layers.Dense(1)(layers.Concatenate()([crossed, deep])))


def _two_tower() -> keras.Model:
    inputs, towers = {}, []
    for side in ("user", "item"):
        bags = {
            f"{side}{n}": keras.Input((12,), dtype="int32", name=f"{side}{n}") for n in range(4)
        }
        pooled = [ops.mean(layers.Embedding(4000, 24)(x), 1) for x in bags.values()]
        x = layers.Concatenate()(pooled)
        for width in (128, 64, 32):
            x = layers.Dense(width, "gelu")(layers.LayerNormalization()(x))
        inputs |= bags
        towers.append(layers.UnitNormalization()(x))
    return keras.Model(inputs, layers.Dot(1)(towers))


def _keyword_spotter() -> keras.Model:
    body = [layers.Conv2D(48, (10, 4), 2, "same")]
    for _ in range(5):
        for layer in (layers.DepthwiseConv2D(3, padding="same"), layers.Conv2D(48, 1)):
            body += [layers.BatchNormalization(), layers.ReLU(), layer]
    return stack((49, 10, 1), *body, layers.GlobalAveragePooling2D(), layers.Dense(12, "softmax"))


def _graph_network() -> keras.Model:
    shapes = {"atoms": (30, 20), "bonds": (30, 30)}
    inputs = {name: keras.Input(shape, name=name) for name, shape in shapes.items()}
    x, bonds = layers.Dense(56)(inputs["atoms"]), ops.softmax(inputs["bonds"])
    for _ in range(8):
        both = layers.Concatenate()([x, ops.matmul(bonds, layers.Dense(56, "relu")(x))])
        gate = layers.Dense(56, "sigmoid")(both)
        x = layers.LayerNormalization()(gate * x + (1 - gate) * layers.Dense(56, "tanh")(both))
    return keras.Model(inputs, layers.Dense(1)(ops.sum(x, 1)))


def _gated_experts() -> keras.Model:
    ids = _columns("id", 12, "int32")
    x = layers.Concatenate()([layers.Embedding(1000, 10)(x)[:, 0] for x in ids.values()])
    experts = [layers.Dense(40, "relu")(layers.Dense(80, "relu")(x)) for _ in range(8)]
    stacked, heads = ops.stack(experts, 1), []
    for _ in range(3):
        mixed = ops.sum(stacked * layers.Dense(8, "softmax")(x)[:, :, None], 1)
        heads.append(layers.Dense(1, "sigmoid")(layers.Dense(24, "relu")(mixed)))
    return keras.Model(ids, layers.Concatenate()(heads))


def _coupling_flow() -> keras.Model:
    x = samples = keras.Input((48,))
    for _ in range(14):
        kept, moved = ops.split(x, 2, -1)
        hidden = layers.Dense(72, "elu")(layers.Dense(72, "elu")(kept))
        moved = moved * ops.exp(layers.Dense(24, "tanh")(hidden)) + layers.Dense(24)(hidden)
        x = layers.Concatenate()([moved, kept])
    return keras.Model(samples, x)


def _speech_enhancer() -> keras.Model:
    spectra = keras.Input((70, 129))
    x = layers.Dense(88, "tanh")(ops.log1p(spectra))
    for _ in range(2):
        x = layers.LayerNormalization()(x + layers.GRU(88, return_sequences=True)(x))
    return keras.Model(spectra, spectra * layers.Dense(129, "sigmoid")(x))


def _character_tagger() -> keras.Model:
    letters = keras.Input((90,), dtype="int32")
    x = layers.Embedding(120, 28)(letters)
    x = layers.Concatenate()([layers.Conv1D(36, n, 1, "same")(x) for n in (2, 3, 4)])
    x = layers.Bidirectional(layers.LSTM(56, return_sequences=True))(ops.relu(x))
    return keras.Model(letters, layers.Dense(9, "softmax")(x))


def _sensor_autoencoder() -> keras.Model:
    readings = keras.Input((64, 22))
    code = layers.Dense(36, "tanh")(layers.LSTM(136)(readings))
    x = layers.LSTM(136, return_sequences=True)(layers.RepeatVector(64)(code))
    return keras.Model(readings, ops.mean(ops.square(layers.Dense(22)(x) - readings), (1, 2)))


def _intent_classifier() -> keras.Model:
    words = keras.Input((44,), dtype="int32")
    x = layers.Embedding(5000, 72)(words)
    x = layers.Bidirectional(layers.GRU(76, return_sequences=True))(x)
    x = layers.Concatenate()([layers.GlobalMaxPool1D()(x), layers.GlobalAveragePooling1D()(x)])
    return keras.Model(words, layers.Dense(24, "softmax")(layers.Dense(96, "relu")(x)))


def _click_history() -> keras.Model:
    ids, history = _columns("id", 9, "int32"), keras.Input((30,), dtype="int32", name="history")
    item, *others = (layers.Embedding(1500, 20)(x) for x in ids.values())
    seen = layers.Embedding(1500, 20)(history)
    scores = layers.Concatenate()([seen, seen - item, seen * item])
    for width in (64, 32, 1):
        scores = layers.Dense(width, "sigmoid")(scores)
    x = layers.Concatenate(1)([ops.sum(seen * scores, 1, keepdims=True), item, *others])
    x = layers.Flatten()(x)
    for width in (180, 90, 1):
        x = layers.PReLU()(layers.Dense(width)(x))
    return keras.Model(ids | {"history": history}, x)


def _basis_forecaster() -> keras.Model:
    rest = series = keras.Input((60,))
    forecasts = []
    for _ in range(9):
        x = rest
        for _ in range(4):
            x = layers.Dense(104, "relu")(x)
        rest = rest - layers.Dense(60)(x)
        forecasts.append(layers.Dense(12)(x))
    return keras.Model(series, layers.Add()(forecasts))


def _wake_word() -> keras.Model:
    frames = keras.Input((98, 40))
    x = layers.Conv1D(20, 3, padding="same")(frames)
    for width in (28, 36, 52):
        y = layers.ReLU()(layers.BatchNormalization()(layers.Conv1D(width, 9, 2, "same")(x)))
        y = layers.BatchNormalization()(layers.Conv1D(width, 9, 1, "same")(y))
        x = layers.ReLU()(y + layers.Conv1D(width, 1, 2)(x))
    return keras.Model(frames, layers.Dense(12)(layers.GlobalAveragePooling1D()(x)))


def _set_encoder() -> keras.Model:
    points = keras.Input((22, 6))
    x = layers.Dense(72)(points)
    for _ in range(5):
        y = layers.LayerNormalization()(x)
        x = x + layers.MultiHeadAttention(3, 24)(y, y)
        x = x + _feed_forward(x, "relu")
    return keras.Model(points, layers.Dense(7)(ops.max(x, 1)))


def _gesture_reader() -> keras.Model:
    x = motion = keras.Input((128, 9))
    for width in (24, 44, 44, 68):
        x = layers.ReLU()(layers.BatchNormalization()(layers.Conv1D(width, 7, 1, "same")(x)))
        gate = layers.Dense(width, "sigmoid")(layers.Dense(10, "relu")(ops.mean(x, 1)))
        x = layers.AveragePooling1D(2)(x * gate[:, None])
    return keras.Model(motion, layers.Dense(6, "softmax")(layers.Flatten()(x)))


MODELS = {
    "bilstm": (4, _bilstm),
    "small-gru": (1, lambda: stack((100, 40), layers.GRU(64), layers.Dense(12))),
    "conformer": (1, _conformer),
    "wide-and-deep": (32, _wide_and_deep),
    "stacked-rnn": (1, _stacked_rnn),
    "attention-tagger": (2, _attention_tagger),
    "conv-lstm": (1, _conv_lstm),
    "tab-transformer": (1, _tab_transformer),
    "deep-fm": (16, _deep_fm),
    "wavenet": (1, _wavenet),
    "seq2seq": (1, _seq2seq),
    "crnn": (1, _crnn),
    "deep-and-cross": (24, _deep_and_cross),
    "two-tower": (8, _two_tower),
    "keyword-spotter": (1, _keyword_spotter),
    "graph-network": (1, _graph_network),
    "gated-experts": (12, _gated_experts),
    "coupling-flow": (6, _coupling_flow),
    "speech-enhancer": (1, _speech_enhancer),
    "character-tagger": (3, _character_tagger),
    "sensor-autoencoder": (1, _sensor_autoencoder),
    "intent-classifier": (4, _intent_classifier),
    "click-history": (20, _click_history),
    "basis-forecaster": (4, _basis_forecaster),
    "wake-word": (1, _wake_word),
    "set-encoder": (2, _set_encoder),
    "gesture-reader": (2, _gesture_reader),
}
