"""The names that `model` may have, besides a user's file."""

from trainables.models import cnn, fast_cnn, mlp, pretrained

MODELS = {
    "mlp": mlp.MODEL,
    "cnn": cnn.MODEL,
    "fast_cnn": fast_cnn.MODEL,
    "pretrained": pretrained.MODEL,
}

# keras-tuner's own HyperModels, which declare their parameters as any builder does.
APPLICATIONS = {"hyper_resnet": "HyperResNet", "hyper_xception": "HyperXception"}
